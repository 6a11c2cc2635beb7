//! The formats that `rules.txt` names. Each may be narrower than an API server's.

use std::net::Ipv4Addr;

use serde_json::Value;
use usher_expr::names;
use usher_expr::quantity::Quantity;

pub fn amount(value: &Value) -> Option<f64> {
    Quantity::parse(value.as_str()?).map(Quantity::to_f64)
}

fn is_key(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

/// Without a format, a number is a count and a string is not blank.
pub fn has_format(format: &str, value: &Value) -> bool {
    if let Some(number) = value.as_i64() {
        return match format {
            "port" => (1..=65535).contains(&number),
            "port-or-zero" => (0..=65535).contains(&number),
            "node-port" => (30000..=32767).contains(&number),
            "positive" => (1..=i32::MAX.into()).contains(&number),
            _ => (0..=i32::MAX.into()).contains(&number),
        };
    }
    let Some(text) = value.as_str() else { return true };
    let is_word = !text.is_empty() && !text.contains(char::is_whitespace);
    match format {
        "any" => true,
        // An API server takes any word, but nobody would believe such a witness.
        "image" => text
            .split(['/', ':', '@'])
            .all(|part| part.starts_with(char::is_alphanumeric) && is_key(&format!("a{part}"))),
        "label" => {
            names::label(text).is_empty() && text.starts_with(|c: char| c.is_ascii_lowercase())
        }
        // Only RBAC allows the colons.
        "name" => text.len() <= 52 && names::subdomain(&text.replace(':', ".")).is_empty(),
        "subdomain" => names::subdomain(text).is_empty(),
        "host" => {
            names::subdomain(text.strip_prefix("*.").unwrap_or(text)).is_empty()
                && text.parse::<Ipv4Addr>().is_err()
        }
        "label-value" => names::label_value(text).is_empty(),
        "qualified" => names::qualified_name(text).is_empty(),
        "domain-qualified" => names::qualified_name(text).is_empty() && text.contains('/'),
        "key" => is_key(text),
        "segment" => is_word && !text.contains(['/', '%']) && !text.starts_with('.'),
        "port" | "port-name" => {
            text.len() <= 15 && !text.is_empty() && text.chars().all(|c| c.is_ascii_lowercase())
        }
        "path" => {
            is_word
                && text.starts_with('/')
                && !text.contains("..")
                && !text.contains("//")
                && !text.contains("/.")
        }
        "relative-path" => is_word && !text.starts_with(['/', '.']) && !text.contains(".."),
        "sysctl" => text.split('.').all(|part| names::label(&part.replace('_', "-")).is_empty()),
        "ip" => text.parse::<Ipv4Addr>().is_ok_and(|it| {
            !it.is_loopback() && !it.is_link_local() && !it.is_unspecified() && !it.is_multicast()
        }),
        "cidr" => text.split_once('/').is_some_and(|(address, length)| {
            let parts = address.parse::<Ipv4Addr>().ok().zip(length.parse::<u32>().ok());
            parts.is_some_and(|(address, bits)| {
                bits <= 32
                    && bits.to_string() == length
                    && address.to_bits().unbounded_shl(bits) == 0
            })
        }),
        "percent" => text
            .strip_suffix('%')
            .and_then(|it| it.parse::<u8>().ok())
            .is_some_and(|it| it <= 100 && !text.starts_with('+')),
        "schedule" => {
            let is_number = |it: &str| it.parse::<u8>().is_ok_and(|it| (1..=6).contains(&it));
            let is_field = |it: &str| it == "*" || is_number(it.strip_prefix("*/").unwrap_or(it));
            ["@daily", "@hourly"].contains(&text)
                || text.split(' ').count() == 5
                    && text
                        .split(' ')
                        .enumerate()
                        .all(|(position, it)| is_field(it) || it == "0" && position < 2)
        }
        "resource" => {
            ["cpu", "memory", "ephemeral-storage"].contains(&text)
                || has_format("domain-qualified", value)
                    && !text.contains("kubernetes.io/")
                    && !text.starts_with("requests.")
        }
        "quantity" => amount(value).is_some_and(|it| it >= 0.0),
        "positive-quantity" => amount(value).is_some_and(|it| it > 0.0),
        // The built-in types need data or annotations of their own.
        "secret-type" => is_word && !text.starts_with("kubernetes.io/"),
        "positive" | "count" | "node-port" | "port-or-zero" => false,
        _ => !text.is_empty() && text.trim() == text,
    }
}
