//! The label `cleanup.kyverno.io/ttl`: a duration from the creation of its object, a date, or a time.

use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use usher_core::json::Json;
use usher_core::profile::TTL_LABEL;
use usher_core::text::split_digits;
use usher_expr::duration::{self, SECOND};

const PROPAGATION: &str = "cleanup.kyverno.io/propagation-policy";

/// The short names of each unit, what its long names start with, and its nanoseconds.
const UNITS: [(&[&str], &str, i64); 8] = [
    (&["ns"], "nano", 1),
    (&["us"], "micro", 1_000),
    (&["ms"], "milli", 1_000_000),
    (&["s"], "sec", SECOND),
    (&["m"], "min", 60 * SECOND),
    (&["h", "hr"], "hour", 3_600 * SECOND),
    (&["d"], "day", 86_400 * SECOND),
    (&["w", "wk"], "week", 604_800 * SECOND),
];

/// The value of the label.
#[derive(Clone, Copy)]
pub(crate) enum Ttl {
    After(SignedDuration),
    At(Timestamp),
}

impl Ttl {
    /// Upstream passes over what it cannot read, and takes `1y2d` for two days. That is no value here.
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(nanos) = duration::parse(text).or_else(|| with_days(text)) {
            return Some(Self::After(SignedDuration::from_nanos(nanos)));
        }
        let time = match text.len() {
            10 => Date::strptime("%Y-%m-%d", text).ok()?.into(),
            18 => DateTime::strptime("%Y-%m-%dT%H%M%SZ", text).ok()?,
            _ => return None,
        };
        Offset::UTC.to_timestamp(time).ok().map(Self::At)
    }
}

/// The nanoseconds of whole numbers with units, such as `1w2days`.
fn with_days(mut text: &str) -> Option<i64> {
    let mut total = 0i64;
    loop {
        let (digits, rest) = split_digits(text);
        let (unit, rest) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
        let unit = unit.to_ascii_lowercase();
        let (.., nanos) = UNITS
            .iter()
            .find(|(short, long, _)| short.contains(&&*unit) || unit.starts_with(long))?;
        total = total.checked_add(digits.parse::<i64>().ok()?.checked_mul(*nanos)?)?;
        text = rest.strip_prefix(['-', '_']).unwrap_or(rest);
        if text.is_empty() {
            return Some(total);
        }
    }
}

/// The text of the label on `object`.
pub(crate) fn label(object: Json<'_>) -> Option<&str> {
    object.at_path(&["metadata", "labels", TTL_LABEL]).as_str()
}

/// When the label ends the life of `object`. Nothing without a valid one, and for a duration on an
/// object that has not been created.
pub fn end_of(object: Json<'_>) -> Option<Timestamp> {
    match Ttl::parse(label(object)?)? {
        Ttl::At(time) => Some(time),
        Ttl::After(duration) => {
            let created = object.at_path(&["metadata", "creationTimestamp"]).text();
            created.parse::<Timestamp>().ok()?.checked_add(duration).ok()
        }
    }
}

/// The `propagationPolicy` that an annotation of `object` asks for. The error is a value that is none.
pub fn propagation_of(object: Json<'_>) -> Result<Option<&'static str>, &str> {
    let text = object.at_path(&["metadata", "annotations", PROPAGATION]).text();
    let known = super::PROPAGATIONS.iter().find(|(name, _)| *name == text);
    known.map(|(name, _)| Some(*name)).or(text.is_empty().then_some(None)).ok_or(text)
}

/// Why the label on `object` does nothing, if it has a mistake.
pub fn mistake(object: Json<'_>) -> Option<String> {
    let text = label(object)?;
    if Ttl::parse(text).is_none() {
        return Some(format!(
            "{TTL_LABEL} label value cannot be parsed as any recognizable format \
             ({text:?} is not like 36h, 7d, 2030-01-31 or 2030-01-31T120000Z)"
        ));
    }
    let value = propagation_of(object).err()?;
    Some(format!(
        "{PROPAGATION} is {value:?}; nothing is deleted unless it is Foreground, Background or Orphan"
    ))
}

#[cfg(test)]
mod tests {
    use usher_core::json::Arena;
    use usher_core::testing::yaml;

    use super::*;

    #[test]
    fn a_label_is_a_whole_duration_a_date_or_a_time() {
        let arena = Arena::new();
        for (value, expected) in [
            ("1.5h", "2030-01-01T01:30:00Z"),
            ("0", "2030-01-01T00:00:00Z"),
            ("1w2Days", "2030-01-10T00:00:00Z"),
            ("1d-12h", "2030-01-02T12:00:00Z"),
            ("10mins", "2030-01-01T00:10:00Z"),
            ("2031-02-03", "2031-02-03T00:00:00Z"),
            ("2031-02-03T040506Z", "2031-02-03T04:05:06Z"),
            ("", ""),
            ("5", ""),
            ("1y2d", ""),
            ("1.5d", ""),
            ("1month", ""),
            ("99999999999w", ""),
            ("2031-02-30", ""),
            ("2031-2-3", ""),
        ] {
            let text = format!(
                "metadata: {{creationTimestamp: '2030-01-01T00:00:00Z', labels: {{{TTL_LABEL}: '{value}'}}}}"
            );
            let end = end_of(yaml(&arena, &text)).map(|it| it.to_string());
            assert_eq!(end.unwrap_or_default(), expected, "{value}");
        }
    }
}
