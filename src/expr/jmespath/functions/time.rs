//! Instants, and the functions on them. They are read and written in RFC 3339.

use std::fmt;
use std::time::UNIX_EPOCH;

use super::{Arguments, Error, Function, Outcome, STRING, failed, function, layout};
use crate::expr::duration;
use crate::model::json::Json;

pub(super) const FUNCTIONS: &[Function] = &[
    function("time_now", &[], |args| args.string(now(args))),
    function("time_now_utc", &[], |args| args.string(now(args))),
    function("time_utc", &[STRING], |args| args.string(Time { offset: 0, ..time(args, 0)? })),
    function("time_parse", &[STRING, STRING], parse),
    function("time_since", &[STRING, STRING, STRING], since),
    function("time_diff", &[STRING, STRING], |args| between(args, time(args, 0)?, time(args, 1)?)),
    function("time_add", &[STRING, STRING], |args| {
        let start = time(args, 0)?;
        args.string(Time { nanos: start.nanos + span(args, 1)?, ..start })
    }),
    function("time_before", &[STRING, STRING], |args| {
        Ok(Json::Bool(time(args, 0)?.nanos < time(args, 1)?.nanos))
    }),
    function("time_after", &[STRING, STRING], |args| {
        Ok(Json::Bool(time(args, 0)?.nanos > time(args, 1)?.nanos))
    }),
    function("time_between", &[STRING, STRING, STRING], |args| {
        let (time, start, end) = (time(args, 0)?, time(args, 1)?, time(args, 2)?);
        Ok(Json::Bool(start.nanos < time.nanos && time.nanos < end.nanos))
    }),
    function("time_truncate", &[STRING, STRING], truncate),
    function("time_to_cron", &[STRING], to_cron),
];

const RFC_3339: &str = "2006-01-02T15:04:05Z07:00";
pub const SECOND: i128 = 1_000_000_000;
pub const DAY: i64 = 86_400;

#[derive(Clone, Copy)]
pub struct Time {
    /// Since 1970 in UTC.
    pub nanos: i128,
    /// Seconds east of UTC.
    pub offset: i64,
}

/// Days since 1970 in the Gregorian calendar. Month 13 is the next January.
pub fn days(year: i64, month: i64, day: i64) -> i64 {
    // A year that starts in March has its leap day last.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + (153 * month + 2) / 5 + day - 719_469
}

/// The year, month and day that [`days`] maps to `count`.
pub fn date(count: i64) -> (i64, i64, i64) {
    let near = 1970 + (count * 400).div_euclid(146_097);
    let year = (near - 1..=near + 1).rfind(|year| days(*year, 1, 1) <= count).unwrap_or(near);
    let month = (1..=12).rfind(|month| days(year, *month, 1) <= count).unwrap_or(1);
    (year, month, count - days(year, month, 0))
}

impl Time {
    /// The day since 1970 and the second of that day, on the local clock.
    fn local(self) -> (i64, i64) {
        let seconds = (self.nanos.div_euclid(SECOND) as i64).wrapping_add(self.offset);
        (seconds.div_euclid(DAY), seconds.rem_euclid(DAY))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, clock) = self.local();
        let (year, month, day) = date(count);
        write!(f, "{}{:04}-{month:02}-{day:02}", if year < 0 { "-" } else { "" }, year.abs())?;
        write!(f, "T{:02}:{:02}:{:02}", clock / 3600, clock / 60 % 60, clock % 60)?;
        let (sign, minutes) = (if self.offset <= -60 { '-' } else { '+' }, self.offset.abs() / 60);
        match self.offset {
            0 => f.write_str("Z"),
            _ => write!(f, "{sign}{:02}:{:02}", minutes / 60, minutes % 60),
        }
    }
}

fn now(args: &Arguments<'_, '_>) -> Time {
    let elapsed = args.env.now.duration_since(UNIX_EPOCH).unwrap_or_default();
    Time { nanos: elapsed.as_nanos() as i128, offset: 0 }
}

fn read(args: &Arguments<'_, '_>, layout: &str, index: usize) -> Result<Time, Error> {
    args.env.budget.charge(layout.len() * 4 + args.text(index).len())?;
    layout::parse(layout, args.text(index)).map_err(Error::Failed)
}

fn time(args: &Arguments<'_, '_>, index: usize) -> Result<Time, Error> {
    read(args, RFC_3339, index)
}

fn span(args: &Arguments<'_, '_>, index: usize) -> Result<i128, Error> {
    let text = args.text(index);
    args.env.budget.charge(text.len())?;
    duration::parse(text).map(i128::from).ok_or_else(|| failed(duration::mistake(text)))
}

fn between<'a>(args: &Arguments<'a, '_>, start: Time, end: Time) -> Outcome<'a> {
    let nanos = (end.nanos - start.nanos).clamp(i64::MIN.into(), i64::MAX.into());
    args.string(duration::format(nanos as i64))
}

/// A layout that is a number asks for seconds since 1970.
fn parse<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let (layout, text) = (args.text(0), args.text(1));
    if layout.parse::<i64>().is_err() {
        return args.string(read(args, layout, 1)?);
    }
    let seconds: i64 = text.parse().map_err(|error: std::num::ParseIntError| {
        use std::num::IntErrorKind::{NegOverflow, PosOverflow};
        let overflow = matches!(error.kind(), PosOverflow | NegOverflow);
        let reason = if overflow { "value out of range" } else { "invalid syntax" };
        failed(format_args!("strconv.ParseInt: parsing {text:?}: {reason}"))
    })?;
    args.string(Time { nanos: i128::from(seconds) * SECOND, offset: 0 })
}

fn since<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let layout = Some(args.text(0)).filter(|layout| !layout.is_empty()).unwrap_or(RFC_3339);
    let start = read(args, layout, 1)?;
    between(args, start, if args.text(2).is_empty() { now(args) } else { read(args, layout, 2)? })
}

/// Go counts the multiples from the year 1.
fn truncate<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let (time, unit) = (time(args, 0)?, span(args, 1)?.max(1));
    let origin = i128::from(days(1, 1, 1) * DAY) * SECOND;
    args.string(Time { nanos: time.nanos - (time.nanos - origin).rem_euclid(unit), ..time })
}

fn to_cron<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let (count, clock) = time(args, 0)?.local();
    let (_, month, day) = date(count);
    // 1970 began on a Thursday.
    let weekday = (count + 4).rem_euclid(7);
    args.string(format_args!("{} {} {day} {month} {weekday}", clock / 60 % 60, clock / 3600))
}
