//! The `schedule` of a policy that deletes, in UTC.

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use usher_core::spec::Field;
use usher_expr::duration;

const MAX_BYTES: usize = 1024;

/// Which forms a schedule may have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// Of a cleanup policy: five fields, a word such as `@daily`, or `@every` with a duration.
    Standard,
    /// Of a DeletingPolicy: a sixth field is the year, and of seven the first is the second.
    Extended,
}

/// When a policy runs.
pub enum Schedule {
    /// At the times that match.
    Cron(Box<Cron>),
    /// This long after each run.
    Every(SignedDuration),
}

impl Schedule {
    pub(crate) fn parse(field: &Field<'_>, syntax: Syntax) -> Option<Self> {
        let text = Some(field.required_string()).filter(|text| !text.is_empty())?;
        let read = Self::read(text, syntax);
        read.inspect_err(|cause| {
            field.fail(format!("the schedule is not in proper cron format: {cause}"))
        })
        .ok()
    }

    fn read(text: &str, syntax: Syntax) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is past the limit of {MAX_BYTES} bytes"));
        }
        if let Some(interval) = text.strip_prefix("@every ").filter(|_| syntax == Syntax::Standard)
        {
            let nanos = duration::parse(interval).ok_or_else(|| duration::mistake(interval))?;
            return Ok(Self::Every(SignedDuration::from_secs((nanos / duration::SECOND).max(1))));
        }
        let fields = Vec::from_iter(text.split_whitespace());
        let pattern = match (fields.as_slice(), syntax) {
            (["@midnight"], _) => "@daily".to_owned(),
            ([word], _) if word.starts_with('@') => text.to_owned(),
            ([_, _, _, _, _], _) | ([_, _, _, _, _, _, _], Syntax::Extended) => text.to_owned(),
            ([_, _, _, _, _, _], Syntax::Extended) => format!("0 {text}"),
            _ => return Err(format!("expected 5 fields, found {}", fields.len())),
        };
        // In the standard form, a field of days such as `*/2` counts as unrestricted, so the other must
        // match too.
        let has_star = |position: usize| {
            let mut parts = fields.get(position).into_iter().flat_map(|field| field.split(','));
            parts.any(|part| part.starts_with(['*', '?']))
        };
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Optional)
            .sloppy_ranges(true)
            .dom_and_dow(syntax == Syntax::Standard && (has_star(2) || has_star(4)))
            .build();
        parser
            .parse(&pattern)
            .map(|cron| Self::Cron(cron.into()))
            .map_err(|error| error.to_string())
    }

    /// The first run after `time`. Nothing if there is none.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let time = Timestamp::from_second(time.as_second()).ok()?;
        match self {
            Self::Every(interval) => time.checked_add(*interval).ok(),
            Self::Cron(cron) => {
                let next = cron.find_next_occurrence(&Offset::UTC.to_datetime(time), false).ok()?;
                Offset::UTC.to_timestamp(next).ok()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times are those that Kyverno 1.19 computes.
    #[test]
    fn the_next_run_is_upstreams() {
        use Syntax::{Extended, Standard};

        let wednesday = "2026-04-15T10:20:30.5Z".parse().unwrap();
        for (syntax, text, expected) in [
            (Standard, "*/1 * * * *", "2026-04-15T10:21:00Z"),
            (Standard, "5/20 * * * ?", "2026-04-15T10:25:00Z"),
            (Standard, "0 0 1 * mon", "2026-04-20T00:00:00Z"),
            (Standard, "0 0 */2 * mon", "2026-04-27T00:00:00Z"),
            (Extended, "0 0 */2 * mon", "2026-04-17T00:00:00Z"),
            (Standard, "0 3 * jan-mar *", "2027-01-01T03:00:00Z"),
            (Standard, "@midnight", "2026-04-16T00:00:00Z"),
            (Standard, "@weekly", "2026-04-19T00:00:00Z"),
            (Standard, "@every 1h30m", "2026-04-15T11:50:30Z"),
            (Extended, "0 0 L * *", "2026-04-30T00:00:00Z"),
            (Extended, "0 0 * * 5#3", "2026-04-17T00:00:00Z"),
            (Extended, "30 4 * * * 2028", "2028-01-01T04:30:00Z"),
            (Extended, "*/15 * * * * * *", "2026-04-15T10:20:45Z"),
            (Standard, "0 0 30 2 *", ""),
        ] {
            let next = Schedule::read(text, syntax).unwrap().next_after(wednesday);
            assert_eq!(next.map(|it| it.to_string()).unwrap_or_default(), expected, "{text}");
        }
        for text in
            ["daily", "* * * *", "* * * * * *", "60 * * * *", "*/0 * * * *", "@every x", "@reboot"]
        {
            assert!(Schedule::read(text, Standard).is_err(), "{text}");
        }
    }
}
