//! URLs: their parts as Go's `url.Parse` finds them, and whether one leads out of the cluster.

use std::net::IpAddr;

use super::{Arguments, Function, Outcome, STRING, failed, function};
use crate::model::json::Json;

pub(super) const FUNCTIONS: &[Function] =
    &[function("is_external_url", &[STRING], is_external_url)];

/// Escapes are left as they are written.
#[derive(Default)]
pub struct Url<'t> {
    pub scheme: &'t str,
    pub opaque: &'t str,
    /// With its port.
    pub host: &'t str,
    pub path: &'t str,
    pub query: &'t str,
    pub fragment: &'t str,
}

impl<'t> Url<'t> {
    pub fn split(text: &'t str) -> Self {
        let (rest, fragment) = text.split_once('#').unwrap_or((text, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let is_scheme = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphabetic())
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
        };
        let (scheme, rest) =
            rest.split_once(':').filter(|(word, _)| is_scheme(word)).unwrap_or(("", rest));
        let url = Self { scheme, query, fragment, ..Self::default() };
        match rest.strip_prefix("//") {
            Some(rest) => {
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                Self { host: authority.rsplit('@').next().unwrap_or(authority), path, ..url }
            }
            None if scheme.is_empty() || rest.starts_with('/') => Self { path: rest, ..url },
            None => Self { opaque: rest, ..url },
        }
    }

    /// `None` if the port is not a number.
    fn hostname(&self) -> Option<&'t str> {
        let (name, port) = match self.host.strip_prefix('[') {
            Some(rest) => rest.split_once(']')?,
            None => self.host.split_at(self.host.rfind(':').unwrap_or(self.host.len())),
        };
        let digits = if port.is_empty() { port } else { port.strip_prefix(':')? };
        digits.bytes().all(|byte| byte.is_ascii_digit()).then_some(name)
    }
}

fn is_internal(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_loopback() || address.is_private(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unique_local(),
    }
}

/// Upstream resolves a host name. That would let a policy send data to any name server, past the
/// allow-list for calls, so a name is an error here.
fn is_external_url<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let text = args.text(0);
    // Other parsers read a backslash as a slash, and would find another host.
    let authority = text.split(['?', '#']).next().and_then(|rest| rest.split('/').nth(2));
    let malformed = text.contains(|c: char| c.is_ascii_control())
        || authority.is_some_and(|authority| authority.contains(['\\', ' ']));
    let host = Url::split(text).hostname().filter(|_| !malformed);
    let host = host.ok_or_else(|| failed(format_args!("parse {text:?}: invalid URL")))?;
    match host.parse() {
        Ok(address) => Ok(Json::Bool(!is_internal(address))),
        Err(_) if host.eq_ignore_ascii_case("localhost") => Ok(Json::Bool(false)),
        Err(_) if host.is_empty() => Err(failed("lookup : no such host")),
        Err(_) => Err(failed(format_args!(
            "lookup {host}: usher does not resolve host names for a policy"
        ))),
    }
}
