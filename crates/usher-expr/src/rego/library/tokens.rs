//! The functions `io.jwt.*` that need no public key.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::hmac;

use super::{Arguments, BuiltIn, Site, function};
use crate::encoding::{hex, parse_json};
use crate::rego::value::{Evaluated, OrUndefined, Value};

pub const FUNCTIONS: &[BuiltIn] = &[
    function("io.jwt.decode", |site, [token, ..]| {
        let [header, payload, signature] = parts(site, token)?;
        let object = |part| {
            let text = String::from_utf8(decoded(part)?).or_undefined()?;
            let value =
                Value::from(parse_json(site.arena, site.arena.alloc_str(&text)).or_undefined()?);
            value.map().map(|_| value)
        };
        site.array([object(header)?, object(payload)?, site.text(&hex(&decoded(signature)?))?])
    }),
    function("io.jwt.verify_hs256", |site, arguments| verifies(site, arguments, hmac::HMAC_SHA256)),
    function("io.jwt.verify_hs384", |site, arguments| verifies(site, arguments, hmac::HMAC_SHA384)),
    function("io.jwt.verify_hs512", |site, arguments| verifies(site, arguments, hmac::HMAC_SHA512)),
];

fn parts<'a>(site: &Site<'a>, token: Value<'a>) -> Evaluated<[&'a str; 3]> {
    site.budget.charge(128 + 4 * token.string()?.len())?;
    Vec::from_iter(token.string()?.splitn(4, '.')).try_into().or_undefined()
}

fn decoded(part: &str) -> Evaluated<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).or_undefined()
}

fn verifies<'a>(
    site: &Site<'a>,
    [token, key, ..]: Arguments<'a>,
    algorithm: hmac::Algorithm,
) -> Evaluated<Value<'a>> {
    let [header, payload, signature] = parts(site, token)?;
    let key = hmac::Key::new(algorithm, site.read(key)?.as_bytes());
    Ok(Value::Bool(
        hmac::verify(&key, format!("{header}.{payload}").as_bytes(), &decoded(signature)?).is_ok(),
    ))
}
