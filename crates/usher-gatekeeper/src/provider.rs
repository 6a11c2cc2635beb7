//! Provider, and the exchange by which constraints and mutators get external data from one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::{Found, Reuse};
use usher_core::policy::Policy;
use usher_core::program::Context;
use usher_core::service::ServiceRequest;
use usher_core::spec::Field;
use usher_expr::encoding::decode_base64;

use crate::kinds::EXTERNAL_DATA;
use crate::service::{self, DEFAULT_TIMEOUT};

/// A Provider, compiled.
pub struct Provider {
    pub url: String,
    /// In PEM.
    ca_bundle: String,
    timeout: Duration,
}

impl Provider {
    pub fn compile(spec: &Field<'_>) -> Self {
        let url = spec
            .only(&["caBundle", "insecureTLSSkipVerify", "timeout", "url"])
            .get("url")
            .required_string();
        if !url.is_empty() && !url.starts_with("https://") {
            spec.get("url").fail("only HTTPS is supported");
        }
        let ca_bundle =
            decode_base64(spec.get("caBundle").required_string()).map(String::from_utf8);
        let ca_bundle = ca_bundle.ok().and_then(Result::ok).unwrap_or_default();
        if spec.get("caBundle").is_set() && !ca_bundle.contains("-----BEGIN CERTIFICATE-----") {
            spec.get("caBundle").fail("expected certificates in PEM, encoded as base64");
        }
        let seconds = u64::try_from(spec.get("timeout").integer().unwrap_or(0));
        let seconds =
            seconds.inspect_err(|_| spec.get("timeout").fail("it must not be negative")).ok();
        let timeout = seconds.filter(|it| *it > 0).map_or(DEFAULT_TIMEOUT, Duration::from_secs);
        Self { url: url.to_owned(), ca_bundle, timeout }
    }
}

/// What has come of asking a provider.
pub enum Reply<'a> {
    /// The HTTP status, and the `response`.
    Answered(i64, Json<'a>),
    /// The status that upstream reports, and the cause.
    Failed(i64, &'a str),
    /// Why usher has made no call.
    NotAsked(&'a str),
}

/// Those without a mistake, by name.
#[derive(Clone)]
pub struct Providers(BTreeMap<Box<str>, Arc<Provider>>);

impl Providers {
    pub fn among(policies: &[&Policy]) -> Self {
        let named = policies.iter().filter_map(|it| Some((it, it.body()?)));
        Self(
            named
                .filter(|(it, _)| it.breakage().is_none())
                .map(|(it, body)| (it.id.name.clone(), body))
                .collect(),
        )
    }

    pub fn ask<'a>(&self, cx: &Context<'a>, name: &str, keys: &[&str]) -> Result<Reply<'a>, Halt> {
        let Some(Provider { url, ca_bundle, timeout }) = self.0.get(name).map(|it| &**it) else {
            return Ok(Reply::Failed(
                400,
                cx.format(format_args!("key is not found in provider cache: {name}"))?,
            ));
        };
        let body = json!({"apiVersion": format!("{EXTERNAL_DATA}/v1beta1"), "kind": "ProviderRequest", "request": {"keys": keys}});
        let request = ServiceRequest {
            method: "POST".to_owned(),
            url: url.clone(),
            headers: vec![("Content-Type".to_owned(), "application/json".to_owned())],
            body: body.to_string(),
            ca_bundle: ca_bundle.clone(),
            timeout: *timeout,
        };
        let answer = match service::call(cx, &request, Reuse::Any)? {
            Ok(answer) => answer,
            Err(cause) => {
                return cx.format(format_args!("Provider {name}: {cause}")).map(Reply::NotAsked);
            }
        };
        Ok(match (answer.at("error").as_str(), answer.at("status"), answer.at("body")) {
            (Some(cause), ..) => Reply::Failed(
                500,
                cx.format(format_args!("failed to send external data request: {cause}"))?,
            ),
            (_, Json::Int(status), body @ Json::Object(_)) => {
                Reply::Answered(status, body.at("response"))
            }
            _ => Reply::Failed(500, "failed to unmarshal external data response"),
        })
    }

    /// Rego's function. It is null for an argument of the wrong form.
    pub fn external_data<'a>(&self, cx: &Context<'a>, given: Json<'_>) -> Result<Found<'a>, Halt> {
        let keys =
            given.at("keys").items().iter().map(|key| key.as_str()).collect::<Option<Vec<_>>>();
        let is_sound =
            matches!((given, given.at("keys")), (Json::Object(_), Json::Null | Json::Array(_)));
        let reply = match keys.filter(|_| is_sound).as_deref() {
            None => return Ok(Ok(Json::Null)),
            Some([]) => Reply::Answered(0, Json::Null),
            Some(keys) => self.ask(cx, given.at("provider").text(), keys)?,
        };
        let result = match reply {
            Reply::NotAsked(cause) => return Ok(Err(cause)),
            Reply::Failed(status, cause) => {
                json!({"responses": null, "errors": null, "status_code": status, "system_error": cause})
            }
            Reply::Answered(status, response) => {
                cx.budget.charge_for(response)?;
                let [responses, errors] = ["value", "error"].map(|field| {
                    let items = response.at("items").items().iter();
                    let own = items
                        .filter(|item| item.at("error").text().is_empty() == (field == "value"));
                    Vec::from_iter(
                        own.map(|item| [Json::String(item.at("key").text()), item.at(field)]),
                    )
                });
                json!({"responses": responses, "errors": errors, "status_code": status, "system_error": response.at("systemError").text()})
            }
        };
        Ok(Ok(Json::of(cx.arena, &result)))
    }
}
