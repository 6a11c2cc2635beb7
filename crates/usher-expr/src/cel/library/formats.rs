//! Kubernetes' named formats. `validate` gives apimachinery's messages, which policies pass on.

use base64::Engine;

use super::Function;
use super::arguments::{receiver, texts};
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};
use crate::encoding::BASE64;
use crate::names::{dns_1035_label, label, label_value, qualified_name, subdomain, unless};
use crate::time::layout;
use crate::url::check_request;

const FORMAT: &str = "kubernetes.NamedFormat";
const CONSTANT: &[&str] = &["-> kubernetes.NamedFormat"];

pub const FUNCTIONS: &[Function] = &[
    Function::new("format.dns1123Label", CONSTANT, constant),
    Function::new("format.dns1123LabelPrefix", CONSTANT, constant),
    Function::new("format.dns1123Subdomain", CONSTANT, constant),
    Function::new("format.dns1123SubdomainPrefix", CONSTANT, constant),
    Function::new("format.dns1035Label", CONSTANT, constant),
    Function::new("format.dns1035LabelPrefix", CONSTANT, constant),
    Function::new("format.qualifiedName", CONSTANT, constant),
    Function::new("format.labelValue", CONSTANT, constant),
    Function::new("format.uri", CONSTANT, constant),
    Function::new("format.uuid", CONSTANT, constant),
    Function::new("format.byte", CONSTANT, constant),
    Function::new("format.date", CONSTANT, constant),
    Function::new("format.datetime", CONSTANT, constant),
    Function::new(
        "format.named",
        &["string -> optional<kubernetes.NamedFormat>"],
        |site, arguments| {
            let [name] = texts(arguments)?;
            let format =
                find(name).map(|_| Value::tagged(site.arena(), FORMAT, Value::String(name)));
            Ok(Value::optional(site.arena(), format))
        },
    ),
    Function::new(
        "validate",
        &["kubernetes.NamedFormat . string -> optional<list<string>>"],
        validate,
    ),
];

type Mistakes = fn(&str) -> Vec<String>;

/// The check of a format, and the size of pattern that Kubernetes reckons its cost by.
fn find(name: &str) -> Option<(Mistakes, usize)> {
    Some(match name {
        "dns1123Label" => (label, 30),
        "dns1123LabelPrefix" => (|text| label(&completed(text)), 30),
        "dns1123Subdomain" => (subdomain, 60),
        "dns1123SubdomainPrefix" => (|text| subdomain(&completed(text)), 60),
        "dns1035Label" => (dns_1035_label, 30),
        "dns1035LabelPrefix" => (|text| dns_1035_label(&completed(text)), 30),
        "qualifiedName" => (qualified_name, 60),
        "labelValue" => (label_value, 40),
        "uri" => (|text| check_request(text).err().into_iter().collect(), 1103),
        "uuid" => (|text| unless(is_uuid(text), "does not match the UUID format"), 70),
        "byte" => {
            (|text| unless(!text.is_empty() && BASE64.decode(text).is_ok(), "invalid base64"), 84)
        }
        "date" => (|text| unless(is_date(text), "invalid date"), 71),
        "datetime" => (|text| unless(is_date_and_time(text), "invalid datetime"), 71),
        _ => return None,
    })
}

fn constant<'a>(site: &CallSite<'_, 'a>, _: &[Value<'a>]) -> Evaluated<'a> {
    Ok(Value::tagged(site.arena(), FORMAT, Value::String(site.name.trim_start_matches("format."))))
}

fn validate<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (Value::String(name), &[Value::String(text)]) = receiver(FORMAT, arguments)? else {
        return Err(Error::NoOverload);
    };
    let (check, size) = find(name).ok_or(Error::NoOverload)?;
    site.spend((text.len() + 1).div_ceil(10) * size.div_ceil(4))?;
    let mistakes =
        check(text).iter().map(|mistake| site.string(mistake)).collect::<Result<Vec<_>, _>>()?;
    Ok(Value::optional(
        site.arena(),
        (!mistakes.is_empty()).then(|| Value::list(site.arena(), &mistakes)),
    ))
}

/// A prefix may end in a dash. Upstream puts one letter for the dash and the byte before it.
fn completed(prefix: &str) -> String {
    let mut stem = prefix.strip_suffix('-').unwrap_or_default().to_owned();
    if stem.pop().is_some() { stem + "a" } else { prefix.to_owned() }
}

fn is_uuid(text: &str) -> bool {
    let rest = [8, 4, 4, 4, 12].into_iter().try_fold(text, |rest, length| {
        let rest = rest.strip_prefix('-').filter(|_| length != 8).unwrap_or(rest);
        let (digits, rest) = rest.split_at_checked(length)?;
        digits.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(rest)
    });
    rest == Some("")
}

fn is_date(text: &str) -> bool {
    layout::parse("2006-01-02", text).is_ok()
}

/// Looser than RFC 3339: any character may start the fraction, and the offset has no range.
fn is_date_and_time(text: &str) -> bool {
    let text = text.to_lowercase();
    let mut parts = text.split('t');
    let date = parts.next().unwrap_or_default();
    let time = parts.next().unwrap_or_default();
    let Some((clock, rest)) = time.split_at_checked(8) else { return false };
    let shape: String = rest.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    let fraction = ["z", "+00:00", "-00:00"].into_iter().find_map(|zone| shape.strip_suffix(zone));
    let is_fraction = |part: &str| {
        part.is_empty()
            || part.ends_with('0') && part.len() > 1 && part.chars().skip(1).all(|c| c == '0')
    };
    is_date(date) && layout::parse("15:04:05", clock).is_ok() && fraction.is_some_and(is_fraction)
}
