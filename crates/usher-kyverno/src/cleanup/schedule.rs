//! The `schedule` of a policy that deletes, in UTC.

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::Offset;
use usher_core::spec::Field;

const MAX_BYTES: usize = 1024;
const WORDS: [&str; 6] = ["@hourly", "@daily", "@weekly", "@monthly", "@yearly", "@annually"];
/// The largest step in each field, from the second to the day of the week.
const MAX_STEPS: [u32; 6] = [59, 59, 23, 31, 12, 6];

/// Which forms a schedule may have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// Of a cleanup policy: five fields, or a word such as `@daily`.
    Standard,
    /// Of a DeletingPolicy: a sixth field is the year, and of seven the first is the second.
    Extended,
}

/// When a policy runs.
pub struct Schedule(Box<Cron>);

impl Schedule {
    pub(crate) fn parse(field: &Field<'_>, syntax: Syntax) -> Option<Self> {
        let text = Some(field.required_string()).filter(|text| !text.is_empty())?;
        let read = Self::read(text, syntax);
        read.inspect_err(|cause| {
            field.fail(format!("the schedule is not in proper cron format: {cause}"))
        })
        .ok()
    }

    /// Upstream stores a cleanup policy with `@every 1h`, `@midnight` or `*/60` and never runs it. Those are
    /// refused, so that a policy that has never deleted does not begin to.
    fn read(text: &str, syntax: Syntax) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is past the limit of {MAX_BYTES} bytes"));
        }
        let pattern = match text.trim() {
            word if WORDS.contains(&word) => word.to_owned(),
            word if word.starts_with('@') => {
                return Err(format!("expected 5 fields or one of {}", WORDS.join(", ")));
            }
            fields => with_seconds(fields, syntax)?,
        };
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Optional)
            .sloppy_ranges(true)
            .build();
        parser.parse(&pattern).map(|cron| Self(cron.into())).map_err(|error| error.to_string())
    }

    /// The first run after `time`. Nothing if there is none.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let time = Timestamp::from_second(time.as_second()).ok()?;
        let next = self.0.find_next_occurrence(&Offset::UTC.to_datetime(time), false).ok()?;
        Offset::UTC.to_timestamp(next).ok()
    }
}

/// The fields as croner reads them, the first being the second.
fn with_seconds(text: &str, syntax: Syntax) -> Result<String, String> {
    let fields = text.split_whitespace().map(|field| if field == "?" { "*" } else { field });
    let mut fields = Vec::from_iter(fields.map(str::to_owned));
    match (fields.len(), syntax) {
        (5, _) | (6, Syntax::Extended) => fields.insert(0, "0".to_owned()),
        (7, Syntax::Extended) => {}
        (count, _) => return Err(format!("expected 5 fields, found {count}")),
    }
    for (field, max) in fields.iter().zip(MAX_STEPS) {
        let mut steps =
            field.split(',').filter_map(|part| part.split_once('/')?.1.parse::<u32>().ok());
        if let Some(step) = steps.find(|step| *step > max) {
            return Err(format!("the step {step} in {field} is past {max}"));
        }
    }
    // Upstream's week ends on Saturday. croner's has a further Sunday, which `1/2` would reach.
    if let Some(days) = fields.get_mut(5) {
        let closed = days.split(',').map(|part| match part.split_once('/') {
            Some((first, step)) if !first.contains(['*', '-']) => format!("{first}-6/{step}"),
            _ => part.to_owned(),
        });
        *days = Vec::from_iter(closed).join(",");
    }
    Ok(fields.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times are those that Kyverno 1.19 computes.
    #[test]
    fn the_next_run_is_upstreams() {
        let next = |text, time: &str| {
            let next =
                Schedule::read(text, Syntax::Extended).unwrap().next_after(time.parse().unwrap());
            next.map(|it| it.to_string()).unwrap_or_default()
        };
        for (text, expected) in [
            ("*/1 * * * *", "2026-04-15T10:21:00Z"),
            ("5/20 * * * ?", "2026-04-15T10:25:00Z"),
            ("0 0 1 * mon", "2026-04-20T00:00:00Z"),
            ("0 0 */2 * mon", "2026-04-17T00:00:00Z"),
            ("0 0 1 * */2", "2026-04-16T00:00:00Z"),
            ("0 0 */1 * mon", "2026-04-16T00:00:00Z"),
            ("0 0 20 * 0-6", "2026-04-16T00:00:00Z"),
            ("0 0 ? * mon", "2026-04-20T00:00:00Z"),
            ("0 0 20 * ?", "2026-04-20T00:00:00Z"),
            ("0 3 * jan-mar *", "2027-01-01T03:00:00Z"),
            ("@weekly", "2026-04-19T00:00:00Z"),
            ("0 0 L * *", "2026-04-30T00:00:00Z"),
            ("0 0 LW * *", "2026-04-30T00:00:00Z"),
            ("0 0 18W * *", "2026-04-17T00:00:00Z"),
            ("0 0 * * 5L", "2026-04-24T00:00:00Z"),
            ("0 0 * * 5#3", "2026-04-17T00:00:00Z"),
            ("0 0 * * 7", "2026-04-19T00:00:00Z"),
            ("30 4 * * * 2028", "2028-01-01T04:30:00Z"),
            ("*/15 * * * * * *", "2026-04-15T10:20:45Z"),
            ("0 0 30 2 *", ""),
            ("0 0 * * */3", "2026-04-18T00:00:00Z"),
            ("0 0 * * 1/2", "2026-04-17T00:00:00Z"),
            ("0 0 * */5 *", "2026-06-01T00:00:00Z"),
            ("10-50/15 * * * *", "2026-04-15T10:25:00Z"),
            ("0 0 */10 * *", "2026-04-21T00:00:00Z"),
            ("0 0 1,15 * sun,sat", "2026-04-18T00:00:00Z"),
            ("? * * * *", "2026-04-15T10:21:00Z"),
            ("00 05 * * *", "2026-04-16T05:00:00Z"),
        ] {
            assert_eq!(next(text, "2026-04-15T10:20:30.5Z"), expected, "{text}");
        }
        assert_eq!(next("0 0 * * 1/2", "2026-04-17T01:00:00Z"), "2026-04-20T00:00:00Z");
    }

    #[test]
    fn what_upstream_never_runs_is_refused() {
        for text in [
            "daily",
            "* * * *",
            "* * * * * *",
            "60 * * * *",
            "*/0 * * * *",
            "*/60 * * * *",
            "0 */24 * * *",
            "0 22-2 * * *",
            "@every 1h",
            "@midnight",
            "@reboot",
            "TZ=UTC 0 0 * * *",
        ] {
            assert!(Schedule::read(text, Syntax::Standard).is_err(), "{text}");
        }
    }
}
