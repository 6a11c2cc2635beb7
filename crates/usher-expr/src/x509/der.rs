//! Reads ASN.1 in its distinguished encoding, one element at a time and without recursion.

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const BITS: u8 = 0x03;
pub const OCTETS: u8 = 0x04;
pub const OID: u8 = 0x06;
pub const UTC_TIME: u8 = 0x17;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;
/// Plus its number, the tag of a field that holds a plain value.
pub const FIELD: u8 = 0x80;
/// Plus its number, the tag of a field that holds other elements.
pub const GROUP: u8 = 0xa0;

#[derive(Clone, Copy)]
pub struct Element<'d> {
    pub tag: u8,
    /// With its tag and length.
    pub raw: &'d [u8],
    pub content: &'d [u8],
}

/// The elements that are still to be read.
#[derive(Clone, Copy)]
pub struct Reader<'d>(pub &'d [u8]);

impl<'d> Reader<'d> {
    pub fn any(&mut self) -> Option<Element<'d>> {
        let (&[tag, first], rest) = self.0.split_first_chunk()?;
        let (length, rest) = match first {
            ..=0x7f => (usize::from(first), rest),
            0x81..=0x84 => {
                let (bytes, rest) = rest.split_at_checked(usize::from(first & 0x7f))?;
                (bytes.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte)), rest)
            }
            _ => return None,
        };
        let (content, rest) = rest.split_at_checked(length)?;
        let raw = self.0.get(..self.0.len() - rest.len())?;
        self.0 = rest;
        Some(Element { tag, raw, content })
    }

    /// The next element if it has this tag. Another is left unread.
    pub fn take(&mut self, tag: u8) -> Option<Element<'d>> {
        if self.0.first() == Some(&tag) { self.any() } else { None }
    }

    pub fn enter(&mut self, tag: u8) -> Option<Self> {
        self.take(tag).map(Element::inside)
    }

    pub fn all(mut self) -> Option<Vec<Element<'d>>> {
        let elements = std::iter::from_fn(|| self.any()).collect();
        self.0.is_empty().then_some(elements)
    }

    /// An object identifier, with dots.
    pub fn oid(&mut self) -> Option<String> {
        self.take(OID)?.oid()
    }

    /// A boolean that is false when it is left out.
    pub fn flag(&mut self) -> bool {
        self.take(BOOLEAN).is_some_and(|flag| flag.content != [0])
    }

    pub fn bits(&mut self) -> Option<&'d [u8]> {
        self.take(BITS)?.content.get(1..)
    }
}

impl<'d> Element<'d> {
    pub fn inside(self) -> Reader<'d> {
        Reader(self.content)
    }

    pub fn oid(self) -> Option<String> {
        let mut arcs = self.content.split_inclusive(|byte| byte & 0x80 == 0).map(|bytes| {
            bytes
                .iter()
                .try_fold(0u64, |sum, byte| Some(sum.checked_mul(128)? | u64::from(byte & 0x7f)))
        });
        let both = arcs.next()??;
        let first = (both / 40).min(2);
        arcs.try_fold(format!("{first}.{}", both - first * 40), |mut text, arc| {
            text.push('.');
            text.push_str(&arc?.to_string());
            Some(text)
        })
    }

    /// An integer that is not negative, in decimal. The time is quadratic, so the size is bounded.
    pub fn decimal(self) -> Option<String> {
        const LIMB: u64 = 1_000_000_000_000_000;
        if *self.content.first()? >= 0x80 || self.content.len() > 4096 {
            return None;
        }
        let mut limbs = vec![0];
        for byte in self.content {
            let mut carry = u64::from(*byte);
            for limb in &mut limbs {
                let sum = *limb * 256 + carry;
                (*limb, carry) = (sum % LIMB, sum / LIMB);
            }
            limbs.extend(Some(carry).filter(|carry| *carry > 0));
        }
        let highest = limbs.pop()?.to_string();
        Some(limbs.iter().rev().fold(highest, |text, limb| text + &format!("{limb:015}")))
    }

    pub fn integer(self) -> Option<i64> {
        self.decimal()?.parse().ok()
    }

    /// The text of any of the string types.
    pub fn text(self) -> Option<String> {
        match self.tag {
            // Go reads a T61String as Latin-1.
            0x14 => Some(self.content.iter().copied().map(char::from).collect()),
            0x1e => {
                let units = self.content.as_chunks().0.iter().copied().map(u16::from_be_bytes);
                char::decode_utf16(units).collect::<Result<_, _>>().ok()
            }
            0x0c | 0x12 | 0x13 | 0x16 | FIELD..GROUP => String::from_utf8(self.content.into()).ok(),
            _ => None,
        }
    }
}
