//! Checks extractors, and writes a module with the names that upstream's own has for them. A label
//! becomes a rule there, so one called `input` or `count` can break the others.

use std::fmt::Write;

use usher_core::spec::Field;

/// The attributes of a request. A `*` is any one key, and `**` is one or more.
const ATTRIBUTES: [&str; 13] = [
    "request.http.host",
    "request.http.id",
    "request.http.method",
    "request.http.path",
    "request.http.protocol",
    "request.http.body",
    BEARER,
    "request.http.headers.*",
    "source.address.socketAddress.address",
    "source.address.socketAddress.portValue",
    "destination.address.socketAddress.address",
    "destination.address.socketAddress.portValue",
    "metadataContext.filterMetadata.**",
];
const BEARER: &str = "request.http.bearer";

const BEARER_RULE: &str =
    "_ninja_bearer := substring(input.a, count(input.a), 1) { startswith(input.a, input.b) }\n";
const SEGMENT_RULES: &str = "_ninja_components := split(input.a, input.b)
_ninja_path := _ninja_components[0]
_ninja_segments := split(trim(_ninja_path, input.a), input.b)\n";

/// The Rego module that a classifier's extractors add up to.
#[derive(Default)]
pub struct Module {
    rules: String,
    reads_bearer: bool,
    reads_segments: bool,
}

/// The field at fault, and why.
type Fault<'a> = (Field<'a>, String);

fn checked<'a>(
    field: Field<'a>,
    check: fn(&str) -> Result<(), String>,
) -> Result<&'a str, Fault<'a>> {
    let text = field.json.text();
    check(text).and_then(|()| check_quotable(text)).map(|()| text).map_err(|cause| (field, cause))
}

impl Module {
    pub fn add<'a>(&mut self, label: &str, extractor: &Field<'a>) -> Result<(), Fault<'a>> {
        let Some((variant, inner)) = extractor.members().pop() else {
            return Err((extractor.clone(), "no variant set".to_owned()));
        };
        let value = match variant {
            "from" => self.attribute(inner)?.to_owned(),
            "json" | "jwt" => {
                let (function, pointer) = match variant {
                    "json" => ("json.unmarshal", "pointer"),
                    _ => ("io.jwt.decode", "json_pointer"),
                };
                let from = self.attribute(inner.get("from"))?;
                checked(inner.get(pointer), check_pointer)?;
                format!("{function}({from})")
            }
            "address" => {
                checked(inner.get("from"), |from| match from {
                    "source.address" | "destination.address" => Ok(()),
                    _ => Err(format!("{from} cannot be used with type address")),
                })?;
                "concat(input.a, [format_int(input.b, 10)])".to_owned()
            }
            _ => {
                let mut at_least = false;
                let mut exactly = false;
                for (template, field) in inner.get("template_values").members() {
                    check_template(template).map_err(|cause| (field.clone(), cause))?;
                    checked(field, |_| Ok(()))?;
                    let is_open = template.split('/').any(|segment| segment == "*");
                    let is_bare =
                        template.split('/').all(|it| it.is_empty() || it.starts_with(['*', '{']));
                    at_least |= is_open;
                    exactly |= !is_open || !is_bare;
                }
                self.reads_segments = true;
                let at_least = if at_least { "; 1 >= 1" } else { "" };
                let exactly = if exactly { "; 1 == 1" } else { "" };
                format!("input.a {{ count(_ninja_segments){at_least}{exactly} }}")
            }
        };
        let _ = writeln!(self.rules, "{label} := {value}");
        Ok(())
    }

    fn attribute<'a>(&mut self, from: Field<'a>) -> Result<&'static str, Fault<'a>> {
        let is_bearer = checked(from, check_attribute)? == BEARER;
        self.reads_bearer |= is_bearer;
        Ok(if is_bearer { "_ninja_bearer" } else { "input.attributes" })
    }

    pub fn source(&self) -> String {
        let bearer = if self.reads_bearer { BEARER_RULE } else { "" };
        let segments = if self.reads_segments { SEGMENT_RULES } else { "" };
        format!("package extractors\n{}{bearer}{segments}", self.rules)
    }
}

/// Upstream writes text into Rego with Go's escapes, and Rego lacks those of these characters.
fn check_quotable(text: &str) -> Result<(), String> {
    match text.chars().find(|c| c.is_ascii_control() && !"\u{8}\u{c}\n\r\t".contains(*c)) {
        Some(control) => Err(format!("the character {control:?} cannot be written in Rego")),
        None => Ok(()),
    }
}

fn check_attribute(path: &str) -> Result<(), String> {
    // What is left of each attribute that the keys so far lead to.
    let mut candidates = ATTRIBUTES.to_vec();
    for key in path.split('.') {
        if candidates == ["**"] {
            return Ok(());
        } else if candidates == [""] {
            let is_number = path.contains(".socketAddress.portValue.");
            let scalar = if is_number { "float64" } else { "string" };
            return Err(format!("unknown attribute {path}: cannot descend into {scalar}"));
        }
        let follow = |rest: &&'static str| {
            let (first, rest) = rest.split_once('.').unwrap_or((rest, ""));
            (first == key || first == "*").then_some(rest)
        };
        candidates = candidates.iter().filter_map(follow).collect();
        if candidates.is_empty() {
            return Err(format!("unknown attribute {path}: no such field {key}"));
        }
    }
    if candidates == [""] {
        Ok(())
    } else {
        Err(format!("{path} exists but points to an object; scalar value expected"))
    }
}

/// Upstream looks for a stray `~` after unescaping, so it cannot run a pointer with `~0`.
fn check_pointer(pointer: &str) -> Result<(), String> {
    if !pointer.is_empty() && !pointer.starts_with('/') {
        return Err(format!("invalid start of json pointer: {pointer:?}"));
    }
    for segment in pointer.split('/') {
        if segment.replace("~1", "").contains('~') {
            return Err(format!("invalid ~-escape in json pointer {segment:?}"));
        }
        // It writes an index into Rego as it stands, and Rego has no such number.
        if segment.starts_with("00") && segment.parse::<u64>().is_ok() {
            return Err(format!("the index {segment} starts with two zeros"));
        }
    }
    Ok(())
}

fn check_template(template: &str) -> Result<(), String> {
    let mut previous = "";
    let mut has_parameter = false;
    for segment in template.split('/').filter(|segment| !segment.is_empty()) {
        let is_parameter = segment.starts_with('{') && segment.ends_with('}');
        if previous == "*" {
            return Err(format!("* must be last segment in {template:?}"));
        } else if !is_parameter && segment.contains(['{', '}']) {
            return Err(format!("invalid parameter syntax in segment {segment:?}"));
        } else if has_parameter && !is_parameter && segment != "*" {
            return Err(format!(
                "parametrized segments must come after stagic segments in {template:?}"
            ));
        } else if !is_parameter {
            check_quotable(segment)?;
        }
        (previous, has_parameter) = (segment, has_parameter || is_parameter);
    }
    Ok(())
}
