//! Base64, JSON, YAML, gzip, hashes and certificates.

use std::io::{Read, Write};

use base64::Engine;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::decoded;
use crate::cel::library::Function;
use crate::cel::library::arguments::texts;
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};
use crate::encoding::{BASE64, Hash, decode_base64, parse_json, parse_yaml};
use crate::{golang, x509};

const TEXT: &[&str] = &["string -> string"];
/// Setting up either direction of gzip allocates its window.
const GZIP_STEPS: usize = 20_000;

pub const FUNCTIONS: &[Function] = &[
    Function::new("base64.encode", &["bytes -> string"], |site, arguments| match *arguments {
        [Value::Bytes(bytes)] => {
            site.spend_on_text(bytes.len()).and_then(|()| site.string(&BASE64.encode(bytes)))
        }
        _ => Err(Error::NoOverload),
    }),
    Function::new("base64.decode", &["string -> bytes"], |site, arguments| {
        let text = site.read(arguments)?;
        let padded = || format!("{text}{}", "=".repeat(text.len().wrapping_neg() % 4));
        let bytes = decode_base64(text).or_else(|cause| {
            if text.contains('=') {
                Err(cause)
            } else {
                decode_base64(&padded()).map_err(|_| cause)
            }
        });
        site.bytes(&bytes.map_err(|cause| site.error(cause))?)
    }),
    Function::new("json.marshal", &["dyn -> string"], |site, arguments| {
        let json = site.json(arguments.first().copied().ok_or(Error::NoOverload)?)?;
        site.string(&golang::Marshal(json).to_string())
    })
    .also("json.encode"),
    Function::new("json.unmarshal", &["dyn -> dyn"], |site, arguments| {
        let [text] = texts(arguments)?;
        site.work(8 * text.len())?;
        decoded(site, parse_json(site.arena(), text).map_err(|cause| site.error(cause))?)
            .map(Value::from)
    }),
    Function::new("yaml.parse", &["string -> dyn"], |site, arguments| {
        let [text] = texts(arguments)?;
        decoded(
            site,
            parse_yaml(site.arena(), text, site.cx.budget)?.map_err(|cause| site.error(cause))?,
        )
        .map(Value::from)
    }),
    Function::new("x509.decode", &["string -> dyn"], |site, arguments| {
        let [text] = texts(arguments)?;
        site.work(x509::cost(text))?;
        decoded(site, x509::decode(site.arena(), text).map_err(Error::Failed)?).map(Value::from)
    }),
    Function::new("hash.md5", TEXT, |site, arguments| hash(site, arguments, Hash::Md5)).also("md5"),
    Function::new("hash.sha1", TEXT, |site, arguments| hash(site, arguments, Hash::Sha1))
        .also("sha1"),
    Function::new("hash.sha256", TEXT, |site, arguments| hash(site, arguments, Hash::Sha256))
        .also("sha256"),
    Function::new("gzip.compress", &["dyn -> bytes"], |site, arguments| {
        let [text] = texts(arguments)?;
        site.work(GZIP_STEPS + 8 * text.len())?;
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        let bytes = encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish());
        site.bytes(&bytes.map_err(|cause| site.error(cause))?)
    }),
    Function::new("gzip.decompress", &["bytes -> string"], decompress),
];

fn hash<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>], hash: Hash) -> Evaluated<'a> {
    let [text] = texts(arguments)?;
    site.string(&hash.of(text, site.cx.budget)?)
}

/// Pays as it reads, since a few bytes can stand for very many.
fn decompress<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    const PART: usize = 16 << 10;
    let [Value::Bytes(bytes)] = *arguments else { return Err(Error::NoOverload) };
    site.work(GZIP_STEPS + 8 * bytes.len())?;
    let mut decoder = MultiGzDecoder::new(bytes);
    let mut plain = Vec::new();
    loop {
        let read = decoder.by_ref().take(PART as u64).read_to_end(&mut plain);
        if read.map_err(|cause| site.fail(format_args!("gzip: {cause}")))? < PART {
            return site.string(&String::from_utf8_lossy(&plain));
        }
        site.work(PART)?;
    }
}
