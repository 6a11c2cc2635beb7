//! Calls to other servers. The source of lookups holds each against the allow-list.

use usher_core::json::Json;
use usher_core::lookup::{Call, Destination, LookupQuery, failed_status};

use super::{decoded, pairs};
use crate::cel::library::Function;
use crate::cel::library::arguments::{receiver, texts};
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};

/// Its content is the CA bundle.
const CLIENT: &str = "http.Context";

pub const FUNCTIONS: &[Function] = &[
    Function::new("http.Get", &["string -> dyn", "string map<string,string> -> dyn"], get)
        .also("http.get"),
    Function::new(
        "http.Post",
        &["string dyn -> dyn", "string dyn map<string,string> -> dyn"],
        post,
    )
    .also("http.post"),
    Function::new("http.Client", &["string -> http.Context"], client).also("http.client"),
    Function::new(
        "Get",
        &["http.Context . string -> dyn", "http.Context . string map<string,string> -> dyn"],
        get,
    )
    .also("get"),
    Function::new(
        "Post",
        &[
            "http.Context . string dyn -> dyn",
            "http.Context . string dyn map<string,string> -> dyn",
        ],
        post,
    )
    .also("post"),
    Function::new("Client", &["http.Context . string -> http.Context"], client).also("client"),
];

/// The CA bundle of the client that the call is made on, if any, and the other arguments.
fn trust<'s, 'a>(arguments: &'s [Value<'a>]) -> (&'a str, &'s [Value<'a>]) {
    match receiver(CLIENT, arguments) {
        Ok((Value::String(ca_bundle), rest)) => (ca_bundle, rest),
        _ => ("", arguments),
    }
}

fn client<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (earlier, rest) = trust(arguments);
    let [ca_bundle] = texts(rest)?;
    Ok(Value::tagged(
        site.arena(),
        CLIENT,
        Value::String(if ca_bundle.is_empty() { earlier } else { ca_bundle }),
    ))
}

fn get<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (ca_bundle, [Value::String(url), headers @ ..]) = trust(arguments) else {
        return Err(Error::NoOverload);
    };
    send(site, url, ca_bundle, headers.first().copied(), None)
}

fn post<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (ca_bundle, [Value::String(url), body, headers @ ..]) = trust(arguments) else {
        return Err(Error::NoOverload);
    };
    send(site, url, ca_bundle, headers.first().copied(), Some(&site.json(*body)?.to_string()))
}

/// The answer with its `statusCode`. One that is no object goes under `body`.
fn send<'a>(
    site: &CallSite<'_, 'a>,
    url: &str,
    ca_bundle: &str,
    headers: Option<Value<'a>>,
    body: Option<&str>,
) -> Evaluated<'a> {
    if site.activation.confined_to().is_some() {
        return Err(Error::Failed("http calls are not allowed in namespaced policies"));
    }
    site.work(url.len() + ca_bundle.len())?;
    let headers = &headers.map_or(Ok(Vec::new()), |headers| pairs(site, headers))?;
    let call = Call { destination: Destination::Service { url, headers, ca_bundle }, body };
    let (status, answer) = match site.cx.lookup.get(&LookupQuery::Call(call))? {
        Ok(answer) => (200, answer),
        // Upstream leaves a status other than success to the policy.
        Err(cause) => (
            failed_status(cause)
                .ok_or_else(|| site.fail(format_args!("request failed: {cause}")))?,
            Json::Null,
        ),
    };
    let arena = site.arena();
    let answer = match decoded(site, answer)? {
        // Kyverno's test command puts every answer there.
        object @ Json::Object(_) if site.activation.has_mocked_services() => {
            object.with(arena, "body", object)
        }
        object @ Json::Object(_) => object,
        other => Json::object(arena, &[("body", other)]),
    };
    Ok(answer.with(arena, "statusCode", Json::Int(status.into())).into())
}
