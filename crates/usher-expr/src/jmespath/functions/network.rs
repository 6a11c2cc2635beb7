//! Whether a URL leads out of the cluster.

use std::net::IpAddr;

use usher_core::json::Json;

use super::{Arguments, Error, Function, Outcome, STRING, function};
use crate::url::Url;

pub(super) const FUNCTIONS: &[Function] =
    &[function("is_external_url", &[STRING], is_external_url)];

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
    let host =
        host.ok_or_else(|| Error::invalid_value(format_args!("parse {text:?}: invalid URL")))?;
    match host.parse() {
        Ok(address) => Ok(Json::Bool(!is_internal(address))),
        Err(_) if host.eq_ignore_ascii_case("localhost") => Ok(Json::Bool(false)),
        Err(_) if host.is_empty() => Err(Error::invalid_value("lookup : no such host")),
        Err(_) => Err(Error::invalid_value(format_args!(
            "lookup {host}: usher does not resolve host names for a policy"
        ))),
    }
}
