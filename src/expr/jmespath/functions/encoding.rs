//! Functions that encode, decode and hash text.

use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use base64::{DecodeError, Engine, alphabet};
use md5::{Digest, Md5};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};

use super::super::value::{failure_showing, parse_json, weigh};
use super::{ANY, Arguments, Error, Function, Outcome, STRING, failed, function};
use crate::expr::golang;
use crate::model::json::Json;
use crate::model::manifest;

pub(super) const FUNCTIONS: &[Function] = &[
    function("to_string", &[ANY], to_string),
    function("parse_json", &[STRING], |args| {
        args.env.budget.charge(args.text(0).len() * 8)?;
        parse_json(args.env.arena, args.text(0)).map_err(Error::Failed)
    }),
    function("parse_yaml", &[STRING], parse_yaml),
    function("base64_encode", &[STRING], |args| {
        args.string(base64::display::Base64Display::new(args.text(0).as_bytes(), &BASE64))
    }),
    function("base64_decode", &[STRING], base64_decode),
    function("sha256", &[STRING], |args| hash(args, |bytes| digest(&SHA256, bytes))),
    function("sha1", &[STRING], |args| {
        hash(args, |bytes| digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes))
    }),
    function("md5", &[STRING], |args| hash(args, |bytes| Md5::digest(bytes))),
];

/// Go's `StdEncoding`, which ignores the spare bits of the last character.
pub const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

fn to_string<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    fn unwritable(value: Json<'_>) -> Option<Json<'_>> {
        match value {
            Json::Float(number) => (!number.is_finite()).then_some(value),
            Json::Object(members) => members.iter().find_map(|(_, member)| unwritable(*member)),
            _ => value.items().iter().find_map(|item| unwritable(*item)),
        }
    }
    let value = args.value(0);
    if let Json::String(_) = value {
        return Ok(value);
    }
    weigh(args.env.budget, value)?;
    match unwritable(value) {
        Some(number) => Err(failure_showing(args.env, "json: unsupported value: ", number, "")),
        None => args.string(golang::Marshal(value)),
    }
}

fn parse_yaml<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let (text, env) = (first_document(args.text(0)), args.env);
    // Aliases let a short text expand up to the parser's own limits.
    let aliases = text.contains('&') && text.contains('*');
    env.budget.charge(200 + text.len() * 8 + if aliases { 5_000_000 } else { 0 })?;
    let before = env.arena.allocated_bytes();
    let parsed = manifest::parse_yaml(env.arena, text);
    if aliases {
        env.budget.charge(env.arena.allocated_bytes() - before)?;
    }
    parsed.map_err(|(_, cause)| Error::Failed(cause))
}

/// Upstream reads no further than the end of the first document.
fn first_document(text: &str) -> &str {
    let (mut end, mut started) = (0, false);
    for line in text.split_inclusive('\n') {
        let marker = line.strip_prefix("---").and_then(|rest| rest.chars().next().or(Some(' ')));
        if started && marker.is_some_and(char::is_whitespace) {
            break;
        }
        started |= !line.trim().is_empty() && !line.trim_start().starts_with(['#', '%']);
        end += line.len();
    }
    text.split_at(end).0
}

fn base64_decode<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let text = args.text(0);
    args.env.budget.charge(text.len())?;
    let kept = || text.bytes().enumerate().filter(|(_, byte)| !matches!(byte, b'\r' | b'\n'));
    let symbols: Vec<u8> = kept().map(|(_, byte)| byte).collect();
    match BASE64.decode(&symbols) {
        Ok(bytes) => args.string(String::from_utf8_lossy(&bytes)),
        Err(error) => {
            let foreign = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"+/=".contains(byte);
            let index = symbols.iter().position(foreign).unwrap_or(match error {
                DecodeError::InvalidByte(index, _) => index,
                _ if symbols.ends_with(b"=") => symbols.len(),
                _ => symbols.len() / 4 * 4,
            });
            let offset = kept().nth(index).map_or(text.len(), |(offset, _)| offset);
            Err(failed(format_args!("illegal base64 data at input byte {offset}")))
        }
    }
}

fn hash<'a, D: AsRef<[u8]>>(args: &Arguments<'a, '_>, digest: fn(&[u8]) -> D) -> Outcome<'a> {
    args.env.budget.charge(32 + args.text(0).len() / 4)?;
    let digest = digest(args.text(0).as_bytes());
    args.string(std::fmt::from_fn(|f| {
        digest.as_ref().iter().try_for_each(|b| write!(f, "{b:02x}"))
    }))
}
