//! Numbers and durations as protobuf's JSON writes them.

use usher_core::json::Json;

/// Ten thousand years.
const MAX_SECONDS: u64 = 315_576_000_000;

/// A number, quoted or not.
pub fn float(value: Json<'_>) -> Option<f64> {
    match value {
        Json::Int(whole) => Some(whole as f64),
        Json::Float(number) => Some(number),
        Json::String(word @ ("NaN" | "Infinity" | "-Infinity")) => word.parse().ok(),
        Json::String(text) if text.trim() == text => serde_json::from_str(text).ok(),
        _ => None,
    }
}

/// A number without a fraction, however it is written.
pub fn integer(value: Json<'_>) -> Option<i64> {
    let number = float(value)?;
    let exact = if let Json::Int(whole) = value { Some(whole) } else { value.text().parse().ok() };
    exact.or((number.fract() == 0.0 && number.abs() < i64::MAX as f64).then_some(number as i64))
}

/// Decimal seconds and an `s`.
pub fn seconds(text: &str) -> Option<f64> {
    let signed = text.strip_suffix('s')?;
    let number = signed.strip_prefix(['+', '-']).unwrap_or(signed);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let is_sound = !number.is_empty()
        && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
        && (whole == "0" || !whole.starts_with('0'))
        && (whole.is_empty() || whole.parse::<u64>().is_ok_and(|whole| whole <= MAX_SECONDS))
        && fraction.len() <= 9;
    is_sound.then(|| signed.parse().unwrap_or(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_decimal_seconds() {
        for (text, value) in
            [("60s", 60.0), ("-3s", -3.0), (".5s", 0.5), ("+1.s", 1.0), (".s", 0.0)]
        {
            assert_eq!(seconds(text), Some(value), "{text}");
        }
        for text in ["1m", "500ms", "1", "s", "-s", "01s", "1e3s", "1.0000000001s", "315576000001s"]
        {
            assert_eq!(seconds(text), None, "{text}");
        }
    }

    #[test]
    fn numbers_may_be_quoted() {
        for (text, value) in
            [("2.0", Some(2)), ("1e3", Some(1000)), ("9223372036854775807", Some(i64::MAX))]
        {
            assert_eq!(integer(Json::String(text)), value, "{text}");
        }
        for text in ["2.5", " 1", "+1", "", "NaN", "9223372036854775808"] {
            assert_eq!(integer(Json::String(text)), None, "{text}");
        }
        assert_eq!(float(Json::String("-Infinity")), Some(f64::NEG_INFINITY));
        assert_eq!(float(Json::String("inf")), None);
    }
}
