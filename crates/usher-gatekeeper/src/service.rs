//! Calls to services: the lookup that makes one, and Rego's `http.send`.

use std::time::Duration;

use serde_json::{Value, json};
use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::{Call, Destination, Found, LookupQuery, ProviderQuery, Reuse};
use usher_core::program::Context;
use usher_core::redact::is_credential;
use usher_core::service::{PROVIDER, ServiceRequest};
use usher_core::text::digest;
use usher_expr::duration;
use usher_expr::encoding::parse_yaml;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// The parameters of `http.send` that usher heeds, or that only say how to cache.
const PARAMETERS: [&str; 16] = [
    "body",
    "cache",
    "cache_ignored_headers",
    "caching_mode",
    "force_cache",
    "force_cache_duration_seconds",
    "force_json_decode",
    "force_yaml_decode",
    "headers",
    "max_retry_attempts",
    "method",
    "raise_error",
    "raw_body",
    "timeout",
    "tls_ca_cert",
    "tls_use_system_certs",
];

/// The answer that [`usher_core::service`] describes. The error is why no call was made.
pub fn call<'a>(
    cx: &Context<'a>,
    request: &ServiceRequest,
    reuse: Reuse,
) -> Result<Found<'a>, Halt> {
    let question = &json!(request).to_string();
    cx.budget.charge(question.len())?;
    // The name of the lookup has a digest of the question, against which a password could be guessed.
    let sent = [&request.url, &request.body]
        .into_iter()
        .chain(request.headers.iter().map(|(_, value)| value));
    if cx
        .redactor
        .is_secret(Json::array(cx.arena, &Vec::from_iter(sent.map(|it| Json::String(it)))))
    {
        cx.redactor.add_secret(&format!("{:016x}", digest(question.as_bytes())));
    }
    // A service may repeat a credential, without a scheme such as `Bearer`.
    let credentials = request.headers.iter().filter(|(name, _)| is_credential(name));
    credentials
        .filter_map(|(_, value)| value.split_whitespace().last())
        .for_each(|it| cx.redactor.add_secret(it));

    let query = ProviderQuery {
        provider: PROVIDER,
        topic: "answer",
        subject: &request.url,
        question,
        reuse,
    };
    let found = cx.lookup.get(&LookupQuery::Provider(query))?;
    let destination = Destination::Service { url: &request.url, headers: &[], ca_bundle: "" };
    cx.redactor.learn_answer(
        &LookupQuery::Call(Call { destination, body: None }),
        found.unwrap_or_default().at("body"),
    );
    Ok(found)
}

/// Nothing where OPA has an error.
fn read_request(given: Json<'_>) -> Option<ServiceRequest> {
    let headers = given
        .at("headers")
        .members()
        .iter()
        .map(|(name, value)| Some(((*name).to_owned(), value.as_str()?.to_owned())));
    let nanoseconds = match given.at("timeout") {
        Json::Null => 0,
        Json::Int(nanoseconds) => nanoseconds,
        written => written.as_str()?.parse().ok().or_else(|| duration::parse(written.text()))?,
    };
    let timeout =
        Some(Duration::from_nanos(nanoseconds.try_into().ok()?)).filter(|it| !it.is_zero());
    let written = || given.get("body").map(|it| it.to_string()).unwrap_or_default();
    Some(ServiceRequest {
        method: given.at("method").as_str()?.to_uppercase(),
        url: given.at("url").as_str()?.to_owned(),
        headers: headers.collect::<Option<_>>()?,
        body: given.at("raw_body").as_str().map_or_else(written, str::to_owned),
        ca_bundle: given.at("tls_ca_cert").text().to_owned(),
        timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
    })
}

/// Null where OPA has an error. The error is why usher makes no call.
pub fn http_send<'a>(cx: &Context<'a>, given: Json<'_>) -> Result<Found<'a>, Halt> {
    let is_set = |key| given.at(key) == Json::Bool(true);
    let is_unsupported = |(key, value): &&(&str, Json<'_>)| {
        *key != "url" && !PARAMETERS.contains(key) && *value != Json::Bool(false)
    };
    if let Some((key, _)) = given.members().iter().find(is_unsupported) {
        return cx.format(format_args!("usher does not support {key} in http.send")).map(Err);
    }
    let Some(request) = read_request(given) else { return Ok(Ok(Json::Null)) };
    let reuse = if is_set("cache") || is_set("force_cache") { Reuse::Any } else { Reuse::Never };
    let answer = match call(cx, &request, reuse)? {
        Ok(answer) => answer,
        Err(cause) => return cx.format(format_args!("http.send: {cause}")).map(Err),
    };
    let result = match (answer.get("error"), answer.at("status")) {
        (None, Json::Int(code)) => {
            let text = answer
                .get("body")
                .map_or_else(|| answer.at("text").text().to_owned(), |it| it.to_string());
            cx.budget.charge(4 * text.len())?;
            let media_type = answer
                .at_path(&["headers", "content-type"])
                .items()
                .first()
                .map_or("", |it| it.text());
            let body = if media_type.contains("json") || is_set("force_json_decode") {
                answer.at("body")
            } else if media_type.contains("yaml") || is_set("force_yaml_decode") {
                parse_yaml(cx.arena, cx.arena.alloc_str(&text), cx.budget)?.unwrap_or_default()
            } else {
                Json::Null
            };
            let reason = http::StatusCode::from_u16(code.try_into().unwrap_or_default())
                .ok()
                .and_then(|it| it.canonical_reason());
            let status = format!("{code} {}", reason.unwrap_or_default());
            json!({"status": status, "status_code": code, "headers": answer.at("headers"), "body": body, "raw_body": text})
        }
        (cause, _) if given.at("raise_error") == Json::Bool(false) => {
            json!({"status_code": 0, "error": {"code": "eval_http_send_network_error", "message": cause}})
        }
        _ => Value::Null,
    };
    Ok(Ok(Json::of(cx.arena, &result)))
}
