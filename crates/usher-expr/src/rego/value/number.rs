//! Numbers. OPA's have any size and about 19 digits; these are exact below 10^38, and else have about 16.

use std::cmp::Ordering;

/// A finite number.
#[derive(Clone, Copy)]
pub enum Number {
    Int(i128),
    /// One with a fraction, or past the range of the other.
    Float(f64),
}

/// Digits, and the power of ten that they are multiplied by.
type Decimal = (i128, i32);

impl Number {
    pub fn from_float(value: f64) -> Option<Self> {
        match value.abs() {
            _ if !value.is_finite() => None,
            size if value.fract() == 0.0 && size < 9e15 => Some(Self::Int(value as i128)),
            // The digits that were written, and not those of the nearest float.
            size if value.fract() == 0.0 && size < 1e38 => {
                value.to_string().parse().ok().map(Self::Int)
            }
            _ => Some(Self::Float(value)),
        }
    }

    /// Decimal digits, with any sign, fraction and exponent.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self::Int).ok().or_else(|| Self::from_float(text.parse().ok()?))
    }

    pub fn to_float(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    pub fn compare(self, other: Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(&b),
            (a, b) => a.to_float().total_cmp(&b.to_float()),
        }
    }

    /// Arithmetic is on the shortest decimal form, so that `0.1 + 0.2` is `0.3`, as in OPA.
    fn decimal(self) -> Option<Decimal> {
        let value = match self {
            Self::Int(value) => return Some((value, 0)),
            Self::Float(value) => format!("{value:e}"),
        };
        let (digits, exponent) = value.split_once('e')?;
        let places = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
        Some((digits.replace('.', "").parse().ok()?, exponent.parse::<i32>().ok()? - places))
    }

    fn from_decimal((digits, exponent): Decimal) -> Option<Self> {
        if exponent == 0 {
            Some(Self::Int(digits))
        } else {
            Self::parse(&format!("{digits}e{exponent}"))
        }
    }

    /// The digits of both for one power of ten, and that power.
    fn aligned(self, other: Self) -> Option<(i128, i128, i32)> {
        let (a, b) = (self.decimal()?, other.decimal()?);
        let least = a.1.min(b.1);
        let scaled = |(digits, exponent): Decimal| {
            digits.checked_mul(10i128.checked_pow(exponent.abs_diff(least))?)
        };
        Some((scaled(a)?, scaled(b)?, least))
    }

    /// Whether it has so many digits that it has likely been rounded.
    fn is_rounded(self) -> bool {
        matches!(self, Self::Float(_))
            && self.decimal().is_some_and(|(digits, _)| digits.abs() >= 10i128.pow(14))
    }

    /// The result of arithmetic on `operands`, less their rounding if it is within that of a short number.
    /// So `1 / 3 * 3` is 1, as in OPA.
    fn corrected(self, operands: [Self; 2]) -> Self {
        let Self::Float(value) = self else { return self };
        let is_near =
            |short: &Self| (short.to_float() - value).abs() <= value.abs() * 4.0 * f64::EPSILON;
        let short = operands
            .into_iter()
            .any(Self::is_rounded)
            .then(|| Self::parse(&format!("{value:.9e}")));
        short.flatten().filter(is_near).unwrap_or(self)
    }

    pub fn negated(self) -> Option<Self> {
        self.times(Self::Int(-1))
    }

    pub fn plus(self, other: Self) -> Option<Self> {
        let exact = self
            .aligned(other)
            .and_then(|(a, b, exponent)| Self::from_decimal((a.checked_add(b)?, exponent)));
        exact
            .or_else(|| Self::from_float(self.to_float() + other.to_float()))
            .map(|it| it.corrected([self, other]))
    }

    pub fn times(self, other: Self) -> Option<Self> {
        let both = self.decimal().zip(other.decimal());
        let exact = both.and_then(|(a, b)| Self::from_decimal((a.0.checked_mul(b.0)?, a.1 + b.1)));
        exact
            .or_else(|| Self::from_float(self.to_float() * other.to_float()))
            .map(|it| it.corrected([self, other]))
    }

    pub fn divided_by(self, other: Self) -> Option<Self> {
        let quotient = match self.aligned(other) {
            Some((a, b, _)) if a.checked_rem(b)? == 0 => Some(Self::Int(a / b)),
            Some((a, b, _)) => Self::from_float(a as f64 / b as f64),
            None => Self::from_float(self.to_float() / other.to_float()),
        };
        quotient.map(|it| it.corrected([self, other]))
    }

    /// `round` makes a whole number of a float.
    pub fn rounded(self, round: fn(f64) -> f64) -> Option<Self> {
        if let Self::Float(value) = self { Self::from_float(round(value)) } else { Some(self) }
    }
}
