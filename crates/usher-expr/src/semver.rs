//! Semantic versions and ranges of them, as `blang/semver` v4 reads them: three numbers, no `v`.

use std::cmp::Ordering;

use super::golang::Quoted;

/// Build metadata is checked and dropped, since it has no part in the order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Version {
    /// Major, minor and patch.
    pub numbers: [u64; 3],
    prerelease: Vec<Identifier>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Identifier {
    Number(u64),
    Word(String),
}

fn is_numeric(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn number(text: &str) -> Option<u64> {
    (is_numeric(text) && (text == "0" || !text.starts_with('0'))).then(|| text.parse().ok())?
}

/// What upstream says of a text that [`Version::parse`] refuses.
pub fn mistake(text: &str) -> String {
    let [major, minor, rest] = text.splitn(3, '.').collect::<Vec<_>>()[..] else {
        let cause = if text.is_empty() {
            "Version string empty"
        } else {
            "No Major.Minor.Patch elements found"
        };
        return cause.to_owned();
    };
    let (rest, build) = rest.split_once('+').unwrap_or((rest, "0"));
    let (patch, prerelease) = rest.split_once('-').unwrap_or((rest, "0"));
    let foreign =
        |place: &str, part| format!("Invalid character(s) found in {place} {}", Quoted(part));
    let of_number = |name: &str, part: &str| match part {
        _ if number(part).is_some() => None,
        "" => Some("strconv.ParseUint: parsing \"\": invalid syntax".to_owned()),
        _ if part.starts_with('0') => {
            Some(format!("{name} must not contain leading zeroes {}", Quoted(part)))
        }
        _ => Some(format!("strconv.ParseUint: parsing {}: value out of range", Quoted(part))),
    };
    let numbers = [("Major number", major), ("Minor number", minor), ("Patch number", patch)];
    let numbers = numbers.into_iter().filter_map(|(name, part)| {
        if is_numeric(part) {
            of_number(name, part)
        } else {
            Some(foreign(&name.to_lowercase(), part))
        }
    });
    let prerelease = prerelease.split('.').filter_map(|part| match part {
        "" => Some("Prerelease is empty".to_owned()),
        _ if is_numeric(part) => of_number("Numeric PreRelease version", part),
        _ => (!is_word(part)).then(|| foreign("prerelease", part)),
    });
    let build = build.split('.').filter(|part| !is_word(part)).map(|part| match part {
        "" => "Build meta data is empty".to_owned(),
        _ => foreign("build meta data", part),
    });
    numbers.chain(prerelease).chain(build).next().unwrap_or_default()
}

impl Version {
    /// Nothing if `text` is no version, and [`mistake`] then says why.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '.');
        let major = number(parts.next()?)?;
        let minor = number(parts.next()?)?;
        let rest = parts.next()?;
        let rest = match rest.split_once('+') {
            Some((rest, build)) => build.split('.').all(is_word).then_some(rest)?,
            None => rest,
        };
        let identifier = |text: &str| {
            if is_numeric(text) {
                number(text).map(Identifier::Number)
            } else {
                is_word(text).then(|| Identifier::Word(text.to_owned()))
            }
        };
        let (patch, prerelease) = match rest.split_once('-') {
            Some((patch, tail)) => (patch, tail.split('.').map(identifier).collect::<Option<_>>()?),
            None => (rest, Vec::new()),
        };
        Some(Self { numbers: [major, minor, number(patch)?], prerelease })
    }

    /// Whether this version is in a range such as `>=1.2.0 <2.0.0 || 3.x`. `None` if the range is
    /// malformed anywhere.
    pub fn satisfies(&self, range: &str) -> Option<bool> {
        let mut any = false;
        for alternative in terms(range).split(|term| term == "||") {
            let mut all = (!alternative.is_empty()).then_some(true)?;
            for term in alternative {
                all &= self.meets(term)?;
            }
            any |= all;
        }
        Some(any)
    }

    fn meets(&self, term: &str) -> Option<bool> {
        let (operator, version) = term.split_at(term.find(|c: char| c.is_ascii_digit())?);
        let operator = operator.trim();
        if !term.contains('x') {
            let order = self.cmp(&Self::parse(version)?);
            return match operator {
                "" | "=" | "==" => Some(order.is_eq()),
                "!" | "!=" => Some(order.is_ne()),
                ">" => Some(order.is_gt()),
                ">=" => Some(order.is_ge()),
                "<" => Some(order.is_lt()),
                "<=" => Some(order.is_le()),
                _ => None,
            };
        }
        let mut lowest = version.replacen(".x.x", ".x", 1).replacen(".x", ".0", 1);
        if lowest.split('.').count() == 2 {
            lowest.push_str(".0");
        }
        let lowest = Self::parse(&lowest)?;
        // The first version past the wildcard. Upstream reads `1.x.x` as `1.0.x`.
        let past = || {
            let mut next = lowest.clone();
            let position = version.strip_suffix(".x")?.matches('.').count();
            let raised = next.numbers.get_mut(position).filter(|_| position < 2)?;
            *raised = raised.checked_add(1)?;
            Some(next)
        };
        Some(match operator {
            ">=" => *self >= lowest,
            "<" => *self < lowest,
            ">" => *self >= past()?,
            "<=" => *self < past()?,
            "" | "=" | "==" => *self < past()? && *self >= lowest,
            // Upstream requires both sides of the gap at once, which nothing meets.
            "!" | "!=" => past().map(|_| false)?,
            _ => *self == lowest,
        })
    }
}

/// Splits at spaces, except after an operator. Upstream drops terms of one character.
fn terms(range: &str) -> Vec<String> {
    let mut terms: Vec<String> = Vec::new();
    for word in range.split(' ').filter(|word| !word.is_empty()) {
        match terms.last_mut().filter(|last| last.ends_with(['<', '>', '='])) {
            Some(last) => last.push_str(word),
            None => terms.push(word.to_owned()),
        }
    }
    terms.retain(|term| term.len() > 1);
    terms
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |version: &Self| (version.numbers, version.prerelease.is_empty());
        key(self).cmp(&key(other)).then_with(|| self.prerelease.cmp(&other.prerelease))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_strict_and_ordered() {
        let rising = ["1.0.0-2", "1.0.0-10", "1.0.0-a", "1.0.0-a.1", "1.0.0+b", "1.2.0", "1.10.0"];
        assert!(rising.map(|text| Version::parse(text).unwrap()).is_sorted_by(|a, b| a < b));
        for text in ["", "1.2", "v1.2.3", "01.2.3", "1.2.3-", "1.2.3-01", "1.2.3+", "1.2.3.4"] {
            assert_eq!(Version::parse(text), None, "{text}");
        }
    }

    #[test]
    fn ranges() {
        let version = Version::parse("1.4.2").unwrap();
        for (range, expected) in [
            (">= 1.4.0 <2.0.0", Some(true)),
            ("<1.0.0 || 1.4.x", Some(true)),
            (">1.x", Some(false)),
            ("<=1.x !1.4.2", Some(false)),
            ("1.4.2 ||", None),
            ("1.4.2 || ~1.0.0", None),
            ("", None),
        ] {
            assert_eq!(version.satisfies(range), expected, "{range}");
        }
    }
}
