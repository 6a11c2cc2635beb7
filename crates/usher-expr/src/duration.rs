//! Go's durations, such as `1h30m`, as nanoseconds: `time.ParseDuration` and `Duration.String`.

use usher_core::text::split_digits;

/// In nanoseconds.
pub const SECOND: i64 = 1_000_000_000;

/// The nanoseconds in `text`. If Go refuses it, nothing, and [`mistake`] says why.
pub fn parse(text: &str) -> Option<i64> {
    let negative = text.starts_with('-');
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total = 0u64;
    loop {
        let (nanos, after) = term(rest)?;
        total = total.checked_add(nanos)?;
        if after.is_empty() {
            return i64::try_from(if negative { -i128::from(total) } else { total.into() }).ok();
        }
        rest = after;
    }
}

/// What Go says of a text that [`parse`] refuses.
pub fn mistake(text: &str) -> String {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    while let Some((_, after)) = term(rest) {
        rest = after;
    }
    let numeric = |c: char| c == '.' || c.is_ascii_digit();
    let (whole, rest) = split_digits(rest);
    let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    let unit = rest.split(numeric).next().unwrap_or_default();
    if whole.is_empty() && fraction.is_empty() || term(&format!("1{unit}")).is_some() {
        format!("time: invalid duration {text:?}")
    } else if unit.is_empty() {
        format!("time: missing unit in duration {text:?}")
    } else {
        format!("time: unknown unit {unit:?} in duration {text:?}")
    }
}

/// One number with its unit, and what follows.
fn term(text: &str) -> Option<(u64, &str)> {
    let (whole, rest) = split_digits(text);
    let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let end = rest.find(|c: char| c == '.' || c.is_ascii_digit()).unwrap_or(rest.len());
    let (unit, rest) = rest.split_at(end);
    let unit: u64 = match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return None,
    };
    let whole: u64 = if whole.is_empty() { 0 } else { whole.parse().ok()? };
    // Go keeps the digits that fit 63 bits and scales them as floats; the last nanosecond shows it.
    let mut numerator = 0i64;
    let mut denominator = 1f64;
    for digit in fraction.bytes().map(|byte| i64::from(byte - b'0')) {
        let Some(next) = numerator.checked_mul(10).and_then(|n| n.checked_add(digit)) else {
            break;
        };
        (numerator, denominator) = (next, denominator * 10.0);
    }
    let part = (numerator as f64 * (unit as f64 / denominator)) as u64;
    Some((whole.checked_mul(unit)?.checked_add(part)?, rest))
}

/// As Go prints a duration, such as `1h30m0s`.
pub fn format(nanos: i64) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    let size = nanos.unsigned_abs();
    let minutes = size / 60_000_000_000;
    let seconds = || decimal(size % 60_000_000_000, 9);
    match size {
        0 => "0s".to_owned(),
        1..1_000 => format!("{sign}{size}ns"),
        1_000..1_000_000 => format!("{sign}{}\u{b5}s", decimal(size, 3)),
        1_000_000..1_000_000_000 => format!("{sign}{}ms", decimal(size, 6)),
        _ if minutes == 0 => format!("{sign}{}s", seconds()),
        _ if minutes < 60 => format!("{sign}{minutes}m{}s", seconds()),
        _ => format!("{sign}{}h{}m{}s", minutes / 60, minutes % 60, seconds()),
    }
}

/// `value` with a point before its last `places` digits, and no trailing zeros.
fn decimal(value: u64, places: usize) -> String {
    let unit = 10u64.pow(places as u32);
    let text = format!("{}.{:0places$}", value / unit, value % unit);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// `Duration.Seconds`, which rounds differently from one division.
pub fn seconds(nanos: i64) -> f64 {
    (nanos / SECOND) as f64 + (nanos % SECOND) as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_as_go_does() {
        for (text, written) in [
            ("0", "0s"),
            ("+90m", "1h30m0s"),
            ("-1.5h", "-1h30m0s"),
            (".5s1.ms", "501ms"),
            ("1500ns", "1.5µs"),
            ("10s", "10s"),
            ("61.01s", "1m1.01s"),
            ("-9223372036854775808ns", "-2562047h47m16.854775808s"),
        ] {
            assert_eq!(parse(text).map(format).as_deref(), Some(written), "{text}");
        }
        for text in ["", "-", "1", "00", "s", ".s", "1d", "1h ", "1h-1m", "9223372036854775808ns"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
