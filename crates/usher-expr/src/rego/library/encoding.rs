//! Encodings and digests. Bytes that are no UTF-8 become U+FFFD, as they do in OPA's output.

use base64::Engine;
use base64::prelude::{BASE64_URL_SAFE, BASE64_URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::hmac;
use usher_core::json::Json;

use super::strings::strings;
use super::{Arguments, BuiltIn, Site, function};
use crate::encoding::{BASE64, Hash, decode_base64, hex, parse_json, parse_yaml};
use crate::golang::Marshal;
use crate::rego::value::{Evaluated, Fault, OrUndefined, Value, if_defined};
use crate::url::unescape;

/// What Go's `url.QueryEscape` escapes. A space then becomes `+`.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b' ');

pub const FUNCTIONS: &[BuiltIn] = &[
    function("base64.encode", |site, [text, ..]| site.text(&BASE64.encode(site.read(text)?))),
    function("base64.decode", |site, [text, ..]| {
        bytes(site, &decode_base64(site.read(text)?).or_undefined()?)
    }),
    function("base64.is_valid", |site, [text, ..]| {
        succeeds(site.read(text).and_then(|it| decode_base64(it).or_undefined()))
    }),
    function("base64url.encode", |site, [text, ..]| {
        site.text(&BASE64_URL_SAFE.encode(site.read(text)?))
    }),
    function("base64url.encode_no_pad", |site, [text, ..]| {
        site.text(&BASE64_URL_SAFE_NO_PAD.encode(site.read(text)?))
    }),
    function("base64url.decode", |site, [text, ..]| {
        let text = Some(site.read(text)?).filter(|it| !it.contains(['+', '/'])).or_undefined()?;
        let padding =
            if text.ends_with('=') { 0 } else { text.len().next_multiple_of(4) - text.len() };
        bytes(
            site,
            &decode_base64(&(text.replace('-', "+").replace('_', "/") + &"=".repeat(padding)))
                .or_undefined()?,
        )
    }),
    function("hex.encode", |site, [text, ..]| site.text(&hex(site.read(text)?.as_bytes()))),
    function("hex.decode", |site, [text, ..]| {
        let (pairs, []) = site.read(text)?.as_bytes().as_chunks::<2>() else {
            return Err(Fault::Undefined);
        };
        let digit = |byte: u8| char::from(byte).to_digit(16);
        let decoded =
            pairs.iter().map(|[high, low]| Some((digit(*high)? * 16 + digit(*low)?) as u8));
        bytes(site, &decoded.collect::<Option<Vec<_>>>().or_undefined()?)
    }),
    function("urlquery.encode", |site, [text, ..]| site.text(&query_escaped(site.read(text)?))),
    function("urlquery.decode", |site, [text, ..]| query_unescaped(site, site.read(text)?)),
    function("urlquery.encode_object", |site, [object, ..]| {
        let mut pairs = Vec::new();
        for (key, values) in object.map()?.sorted() {
            for value in
                if let Value::String(one) = values { vec![one] } else { strings(site, values)? }
            {
                site.budget.charge(1 + key.string()?.len() + value.len())?;
                pairs.push([key.string()?, value].map(query_escaped).join("="));
            }
        }
        site.text(&pairs.join("&"))
    }),
    function("urlquery.decode_object", |site, [text, ..]| {
        let text = Some(site.read(text)?).filter(|it| !it.contains(';')).or_undefined()?;
        let pairs = text.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            Ok((query_unescaped(site, key)?, query_unescaped(site, value)?))
        });
        let pairs = site.by_key(pairs.collect::<Evaluated<Vec<_>>>()?)?;
        let entries = pairs.chunk_by(|a, b| a.0 == b.0).map(|group| {
            Ok((
                group.first().or_undefined()?.0,
                site.array(group.iter().map(|(_, value)| *value))?,
            ))
        });
        site.object(entries.collect::<Evaluated<Vec<_>>>()?)
    }),
    function("json.marshal", |site, [value, ..]| {
        site.weigh(value, 16)?;
        site.text(&Marshal(site.json(value)?).to_string())
    }),
    function("json.unmarshal", |site, [text, ..]| from_json(site, text).map(Value::from)),
    function("json.is_valid", |site, [text, ..]| succeeds(from_json(site, text))),
    function("yaml.unmarshal", |site, [text, ..]| from_yaml(site, text).map(Value::from)),
    function("yaml.is_valid", |site, [text, ..]| succeeds(from_yaml(site, text))),
    function("crypto.md5", |site, [text, ..]| {
        site.text(&Hash::Md5.of(text.string()?, site.budget)?)
    }),
    function("crypto.sha1", |site, [text, ..]| {
        site.text(&Hash::Sha1.of(text.string()?, site.budget)?)
    }),
    function("crypto.sha256", |site, [text, ..]| {
        site.text(&Hash::Sha256.of(text.string()?, site.budget)?)
    }),
    function("crypto.hmac.equal", |site, [a, b, ..]| {
        Ok(Value::Bool(site.read(a)? == site.read(b)?))
    }),
    function("crypto.hmac.sha1", |site, arguments| {
        signed(site, arguments, hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY)
    }),
    function("crypto.hmac.sha256", |site, arguments| signed(site, arguments, hmac::HMAC_SHA256)),
    function("crypto.hmac.sha512", |site, arguments| signed(site, arguments, hmac::HMAC_SHA512)),
];

fn bytes<'a>(site: &Site<'a>, bytes: &[u8]) -> Evaluated<Value<'a>> {
    site.text(&String::from_utf8_lossy(bytes))
}

fn succeeds<'a, T>(evaluated: Evaluated<T>) -> Evaluated<Value<'a>> {
    Ok(Value::Bool(if_defined(evaluated)?.is_some()))
}

fn query_escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string().replace(' ', "+")
}

fn query_unescaped<'a>(site: &Site<'a>, text: &str) -> Evaluated<Value<'a>> {
    site.text(&unescape(&text.replace('+', " ")).or_undefined()?)
}

fn from_json<'a>(site: &Site<'a>, text: Value<'a>) -> Evaluated<Json<'a>> {
    site.budget.charge(4 * text.string()?.len())?;
    parse_json(site.arena, text.string()?).or_undefined()
}

fn from_yaml<'a>(site: &Site<'a>, text: Value<'a>) -> Evaluated<Json<'a>> {
    parse_yaml(site.arena, text.string()?, site.budget)?.or_undefined()
}

fn signed<'a>(
    site: &Site<'a>,
    [text, key, ..]: Arguments<'a>,
    algorithm: hmac::Algorithm,
) -> Evaluated<Value<'a>> {
    site.budget.charge(128)?;
    let key = hmac::Key::new(algorithm, site.read(key)?.as_bytes());
    site.text(&hex(hmac::sign(&key, site.read(text)?.as_bytes()).as_ref()))
}
