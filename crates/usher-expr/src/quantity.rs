//! Kubernetes quantities, such as `500m` and `1.5Gi`, as apimachinery reads and writes them.
//!
//! Values are exact to 36 significant digits, where apimachinery has no
//! limit; arithmetic that needs more gives `None`.

use std::cmp::Ordering;
use std::fmt;

use usher_core::text::split_digits;

const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// The finest unit, as a power of ten. Anything finer is rounded away from zero.
const NANO: i64 = -9;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Decimal,
    Binary,
    Exponent,
}

/// `digits` times ten to the `exponent`. Trailing zeros stay where apimachinery keeps them,
/// because they set the precision of a quotient.
#[derive(Clone, Copy, Debug)]
pub struct Quantity {
    digits: i128,
    exponent: i64,
    format: Format,
    /// Whether apimachinery holds it in 64 bits, and not as a decimal of any size.
    small: bool,
}

/// `digits` with `places` zeros appended.
fn shift(digits: i128, places: i64) -> Option<i128> {
    if digits == 0 {
        return Some(0);
    }
    digits.checked_mul(10i128.checked_pow(places.try_into().ok()?)?)
}

/// The format of a suffix, and its power of ten or of two.
fn suffix(text: &str) -> Option<(Format, i64)> {
    if let Some(index) = DECIMAL.iter().position(|known| *known == text) {
        return Some((Format::Decimal, index as i64 * 3 + NANO));
    }
    if let Some(index) = BINARY.iter().position(|known| *known == text) {
        return Some((Format::Binary, index as i64 * 10));
    }
    let power: i64 = text.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((Format::Exponent, i64::from(power as i32)))
}

/// What apimachinery says of a text that [`Quantity::parse`] refuses.
pub fn mistake(text: &str) -> &'static str {
    let rest = split_digits(text.strip_prefix(['-', '+']).unwrap_or(text)).1;
    let unit = rest.strip_prefix('.').map_or(rest, |rest| split_digits(rest).1);
    let power = unit.trim_start_matches(|c| "eEinumkKMGTP".contains(c));
    if text.is_empty()
        || !split_digits(power.strip_prefix(['-', '+']).unwrap_or(power)).1.is_empty()
    {
        "quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'"
    } else if suffix(unit).is_none() {
        "unable to parse quantity's suffix"
    } else {
        "unable to parse numeric part of quantity"
    }
}

impl Quantity {
    /// As `ParseQuantity`, which also takes a bare sign or suffix, such as `m`, for zero.
    pub fn parse(text: &str) -> Option<Self> {
        let (whole, rest) = split_digits(text.strip_prefix(['-', '+']).unwrap_or(text));
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        if text.is_empty() || rest.len() > 21 {
            return None;
        }
        let (format, power) = suffix(rest)?;
        let significant = whole.trim_start_matches('0');
        let width = significant.len().max(1) as i64;
        let places = fraction.len() as i64;
        let binary = format == Format::Binary;
        let mut value =
            Self { digits: 0, exponent: if binary { 0 } else { power }, format, small: false };
        value.exponent -= places;
        // Whether apimachinery holds it in 64 bits, as written.
        let small = if binary {
            places == 0 && width + power * 3 / 10 <= 14
        } else {
            width + places <= 18 && value.exponent >= NANO
        };
        if !small && whole.is_empty() && fraction.is_empty() {
            return None;
        }

        let room = 10i128.pow(37) >> if binary { power } else { 0 };
        let mut inexact = false;
        for digit in significant.bytes().chain(fraction.bytes()).map(|byte| byte - b'0') {
            if value.digits < room {
                value.digits = value.digits * 10 + i128::from(digit);
            } else {
                value.exponent += 1;
                inexact |= digit != 0;
            }
        }
        value.digits += i128::from(inexact);
        if binary {
            value.digits <<= power;
        }
        if !small && value.digits != 0 {
            value = value.in_nanos();
        }
        if text.starts_with('-') {
            value.digits = -value.digits;
        }
        Some(Self { small, ..value })
    }

    /// Rounds a positive value up to whole nanos, and caps a binary one at 64 bits.
    fn in_nanos(mut self) -> Self {
        if self.exponent < NANO {
            let unit = shift(1, NANO - self.exponent);
            self.digits = unit.map_or(1, |unit| (self.digits - 1) / unit + 1);
            self.exponent = NANO;
        } else if let Some(digits) = shift(self.digits, self.exponent - NANO) {
            (self.digits, self.exponent) = (digits, NANO);
        }
        match self.format {
            Format::Binary if self < self.whole(1) => Self { format: Format::Decimal, ..self },
            Format::Binary => self.min(self.whole(i64::MAX)),
            _ => self,
        }
    }

    /// A whole number in this quantity's format.
    pub fn whole(self, value: i64) -> Self {
        Self { digits: value.into(), exponent: 0, format: self.format, small: true }
    }

    /// As `AsInt64`, which goes by how the value is held: it refuses `1000m` and `1.5Gi`.
    pub fn to_i64(self) -> Option<i64> {
        (self.small && self.exponent >= 0)
            .then(|| shift(self.digits, self.exponent)?.try_into().ok())?
    }

    /// All but the format, for [`Self::from_bytes`].
    pub fn to_bytes(self) -> Vec<u8> {
        [&self.digits.to_le_bytes()[..], &self.exponent.to_le_bytes(), &[self.small.into()]]
            .concat()
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (digits, rest) = bytes.split_first_chunk()?;
        let (exponent, small) = rest.split_first_chunk()?;
        let digits = i128::from_le_bytes(*digits);
        let exponent = i64::from_le_bytes(*exponent);
        Some(Self { digits, exponent, format: Format::Decimal, small: small == [1] })
    }

    /// As `AsApproximateFloat64`.
    pub fn to_f64(self) -> f64 {
        let power = 10f64.powi(self.exponent.unsigned_abs().min(400) as i32);
        self.digits as f64 * if self.exponent < 0 { 1.0 / power } else { power }
    }

    /// The sum, or nothing if it needs more digits than a quantity holds.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        // Between values of 64 bits, a zero has no say in the precision.
        match (self.small && other.small).then_some((self.digits, other.digits)) {
            Some((0, 0)) => return Some(Self { format: other.format, ..self }),
            Some((0, _)) => return Some(other),
            Some((_, 0)) => return Some(self),
            _ => {}
        }
        let exponent = self.exponent.min(other.exponent);
        let aligned = |value: Self| shift(value.digits, value.exponent - exponent);
        let format = if self.digits == 0 { other.format } else { self.format };
        let a = aligned(self)?;
        let b = aligned(other)?;
        let digits = a.checked_add(b)?;
        let fits = [a, b, digits].into_iter().all(|part| i64::try_from(part).is_ok());
        Some(Self { digits, exponent, format, small: self.small && other.small && fits })
    }

    /// The difference, or nothing if it needs more digits than a quantity holds.
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.checked_add(Self { digits: other.digits.checked_neg()?, ..other })
    }

    /// The product, or nothing if it needs more digits than a quantity holds.
    pub fn checked_mul(self, other: Self) -> Option<Self> {
        let a = self.trimmed();
        let b = other.trimmed();
        Some(Self {
            digits: a.digits.checked_mul(b.digits)?,
            exponent: a.exponent + b.exponent,
            ..a
        })
    }

    /// The quotient, cut to the precision of the finer operand.
    pub fn checked_div(self, other: Self) -> Option<Self> {
        let exponent = self.exponent.min(other.exponent);
        let a = self.trimmed();
        let b = other.trimmed();
        let places = a.exponent - b.exponent - exponent;
        let digits =
            shift(a.digits, places.max(0))?.checked_div(shift(b.digits, (-places).max(0))?)?;
        Some(Self { digits, exponent, ..self })
    }

    fn trimmed(mut self) -> Self {
        while self.digits != 0 && self.digits % 10 == 0 {
            (self.digits, self.exponent) = (self.digits / 10, self.exponent + 1);
        }
        self
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        let exponent = self.exponent.min(other.exponent);
        let aligned = |value: &Self| shift(value.digits, value.exponent - exponent);
        // Only one side is shifted, and if that overflows it is the farther from zero.
        match (aligned(self), aligned(other)) {
            (Some(a), Some(b)) => a.cmp(&b),
            (None, _) => self.digits.cmp(&0),
            (_, None) => 0.cmp(&other.digits),
        }
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Quantity {}

/// The canonical form: a whole number with the largest suffix that loses nothing.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { digits, exponent, format, .. } = self.trimmed();
        if digits == 0 {
            return f.write_str("0");
        }
        if format == Format::Binary
            && let Some(mut whole) = shift(digits, exponent).filter(|n| n.unsigned_abs() >= 1024)
        {
            let mut index = 0;
            while whole % 1024 == 0 {
                (whole, index) = (whole / 1024, index + 1);
            }
            return write!(f, "{whole}{}", BINARY.get(index).unwrap_or(&""));
        }
        let zeros = exponent.rem_euclid(3);
        write!(f, "{digits}{:0<width$}", "", width = zeros as usize)?;
        match (format, exponent - zeros) {
            (_, 0) => Ok(()),
            // A binary value gets here with such a power only if it is too large to divide.
            (Format::Exponent, power) | (Format::Binary, power @ 6..) => write!(f, "e{power}"),
            // Beyond its suffixes apimachinery writes none.
            (_, power) => {
                let index = usize::try_from((power - NANO) / 3).ok();
                f.write_str(index.and_then(|index| DECIMAL.get(index)).unwrap_or(&""))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        Quantity::parse(text).unwrap()
    }

    #[test]
    fn reads_and_writes_as_apimachinery_does() {
        for (text, canonical) in [
            ("0.5", "500m"),
            ("+1000", "1k"),
            ("1.5Gi", "1536Mi"),
            ("0.5Ki", "512"),
            ("-1024Ki", "-1Mi"),
            ("12e4", "120e3"),
            ("0.1n", "1n"),
            ("1e-2000000000", "1e-9"),
            ("100Ei", "9223372036854775807"),
            ("m", "0"),
            ("1.", "1"),
        ] {
            assert_eq!(quantity(text).to_string(), canonical, "{text}");
        }
        for text in ["", "nginx", "1K", "1 ", "1.2.3", "1e", "Ei", "1mi", "--1", "1e1.5"] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
    }

    #[test]
    fn orders_by_value() {
        let rising = ["-1e99", "-1", "0", "1n", "999m", "1", "1G", "1Gi", "1e40", "1e2000000000"];
        assert!(rising.map(quantity).is_sorted_by(|a, b| a < b && b.cmp(a).is_gt()));
        assert_eq!(quantity("1Ki"), quantity("1024000m"));
    }

    #[test]
    fn a_quotient_has_the_precision_of_its_operands() {
        let divide = |a, b| quantity(a).checked_div(quantity(b)).map(|q| q.to_string());
        assert_eq!(divide("10", "3").as_deref(), Some("3"));
        assert_eq!(divide("10000m", "3").as_deref(), Some("3333m"));
        assert_eq!(divide("1", "0"), None);
    }
}
