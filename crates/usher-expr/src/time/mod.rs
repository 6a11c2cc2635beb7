//! Instants and the Gregorian calendar, as Go has them.

pub mod layout;

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

pub(crate) const RFC_3339: &str = "2006-01-02T15:04:05Z07:00";
pub(crate) const SECOND: i128 = 1_000_000_000;
pub(crate) const DAY: i64 = 86_400;

/// An instant, and the zone in which it is shown.
#[derive(Clone, Copy)]
pub struct Time {
    /// Since 1970 in UTC.
    pub nanos: i128,
    /// Seconds east of UTC.
    pub(crate) offset: i64,
}

/// Days since 1970 in the Gregorian calendar. Month 13 is the next January.
pub(crate) fn days(year: i64, month: i64, day: i64) -> i64 {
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
    pub fn local(self) -> (i64, i64) {
        let seconds = (self.nanos.div_euclid(SECOND) as i64).wrapping_add(self.offset);
        (seconds.div_euclid(DAY), seconds.rem_euclid(DAY))
    }

    /// Sunday is 0.
    pub(crate) fn weekday(self) -> i64 {
        // 1970 began on a Thursday.
        (self.local().0 + 4).rem_euclid(7)
    }

    /// Go counts the multiples of `unit` from the year 1.
    pub fn truncate(self, unit: i128) -> Self {
        let origin = i128::from(days(1, 1, 1) * DAY) * SECOND;
        Self { nanos: self.nanos - (self.nanos - origin).rem_euclid(unit.max(1)), ..self }
    }

    /// A cron schedule with its minute, hour, day, month and weekday.
    pub fn to_cron(self) -> String {
        let (count, clock) = self.local();
        let (_, month, day) = date(count);
        format!("{} {} {day} {month} {}", clock / 60 % 60, clock / 3600, self.weekday())
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let elapsed = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { nanos: elapsed.as_nanos() as i128, offset: 0 }
    }
}

/// RFC 3339. The alternate form has the fraction of the second too.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, clock) = self.local();
        let (year, month, day) = date(count);
        write!(f, "{}{:04}-{month:02}-{day:02}", if year < 0 { "-" } else { "" }, year.abs())?;
        write!(f, "T{:02}:{:02}:{:02}", clock / 3600, clock / 60 % 60, clock % 60)?;
        if f.alternate() {
            let fraction = format!(".{:09}", self.nanos.rem_euclid(SECOND));
            f.write_str(fraction.trim_end_matches('0').trim_end_matches('.'))?;
        }
        let sign = if self.offset <= -60 { '-' } else { '+' };
        let minutes = self.offset.abs() / 60;
        match self.offset {
            0 => f.write_str("Z"),
            _ => write!(f, "{sign}{:02}:{:02}", minutes / 60, minutes % 60),
        }
    }
}
