//! Functions that encode, decode and hash text.

use usher_core::json::Json;

use super::super::value::{failure_showing, weigh};
use super::{ANY, Arguments, Error, ErrorKind, Function, Outcome, STRING, function};
use crate::encoding::{BASE64, Hash, decode_base64, parse_json, parse_yaml};
use crate::{golang, x509};

pub(super) const FUNCTIONS: &[Function] = &[
    function("to_string", &[ANY], to_string),
    function("parse_json", &[STRING], |args| {
        args.env.budget.charge(args.text(0).len() * 8)?;
        parse_json(args.env.arena, args.text(0)).map_err(Error::invalid_value)
    }),
    function("parse_yaml", &[STRING], |args| {
        parse_yaml(args.env.arena, args.text(0), args.env.budget)?.map_err(Error::invalid_value)
    }),
    function("base64_encode", &[STRING], |args| {
        args.string(base64::display::Base64Display::new(args.text(0).as_bytes(), &BASE64))
    }),
    function("base64_decode", &[STRING], |args| {
        args.env.budget.charge(args.text(0).len())?;
        args.string(String::from_utf8_lossy(
            &decode_base64(args.text(0)).map_err(Error::invalid_value)?,
        ))
    }),
    function("sha256", &[STRING], |args| hash(args, Hash::Sha256)),
    function("sha1", &[STRING], |args| hash(args, Hash::Sha1)),
    function("md5", &[STRING], |args| hash(args, Hash::Md5)),
    function("x509_decode", &[STRING], |args| {
        args.env.budget.charge(x509::cost(args.text(0)))?;
        x509::decode(args.env.arena, args.text(0)).map_err(Error::invalid_value)
    }),
];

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
        Some(number) => Err(failure_showing(
            args.env,
            ErrorKind::InvalidValue,
            "json: unsupported value: ",
            number,
            "",
        )),
        None => args.string(golang::Marshal(value)),
    }
}

fn hash<'a>(args: &Arguments<'a, '_>, hash: Hash) -> Outcome<'a> {
    args.string(hash.of(args.text(0), args.env.budget)?)
}
