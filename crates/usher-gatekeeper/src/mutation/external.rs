//! The `externalData` of a mutator. A placeholder stands in the object until the mutators have converged, so
//! that each provider is called once.

use std::collections::{BTreeMap, BTreeSet};

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::Found;
use usher_core::program::Context;
use usher_core::spec::Field;

use super::change::Fault;
use crate::provider::{Providers, Reply};

/// The first item of a placeholder. Its address counts, so that no request can hold one.
static MARK: [u8; 12] = *b"externalData";

/// What takes the place of a value that the provider does not give.
enum Fallback {
    Fail,
    Key,
    Default(Box<str>),
}

/// One `externalData`, compiled.
pub struct ExternalData {
    provider: Box<str>,
    /// Whether the key is the user's name, and not the value at the location.
    sends_username: bool,
    fallback: Fallback,
}

/// A value that is yet to be fetched.
#[derive(Clone, Copy)]
struct Placeholder<'a> {
    provider: &'a str,
    key: &'a str,
    /// Null if the mutation is to fail without the value.
    fallback: Json<'a>,
}

impl<'a> Placeholder<'a> {
    fn of(json: Json<'a>) -> Option<Self> {
        let [Json::String(mark), provider, key, fallback] = *json.items() else { return None };
        (mark.as_ptr() == MARK.as_ptr()).then(|| Self {
            provider: provider.text(),
            key: key.text(),
            fallback,
        })
    }
}

impl ExternalData {
    pub fn read(field: &Field<'_>, is_for_metadata: bool) -> Self {
        let source =
            field.only(&["dataSource", "default", "failurePolicy", "provider"]).get("dataSource");
        let sends_username =
            source.one_of(&[("Username", true), ("ValueAtLocation", false)]) == Some(true);
        if is_for_metadata && !sends_username {
            source.fail("an AssignMetadata takes only Username");
        }
        let words = ["Fail", "Ignore", "UseDefault"].map(|word| (word, word));
        let fallback = match field.get("failurePolicy").one_of(&words) {
            Some("Ignore") => Fallback::Key,
            Some("UseDefault") => Fallback::Default(field.get("default").required_string().into()),
            _ => Fallback::Fail,
        };
        Self { provider: field.get("provider").required_string().into(), sends_username, fallback }
    }

    /// As upstream, a value that is there already is the key, whatever the data source.
    pub fn placeholder<'a>(
        &'a self,
        cx: &Context<'a>,
        present: Json<'a>,
    ) -> Result<Json<'a>, Fault> {
        let key = Json::String(match present {
            Json::Null if self.sends_username => cx.request.username(),
            Json::Null => "",
            Json::String(text) => text,
            other => Placeholder::of(other).ok_or(Fault::Expected("a string"))?.key,
        });
        let fallback = match &self.fallback {
            Fallback::Fail => Json::Null,
            Fallback::Key => key,
            Fallback::Default(text) => Json::String(text),
        };
        let mark = Json::String(str::from_utf8(&MARK).unwrap_or_default());
        Ok(Json::array(cx.arena, &[mark, Json::String(&self.provider), key, fallback]))
    }
}

/// `json` with what `replace` gives for each placeholder.
fn replaced<'a>(
    cx: &Context<'a>,
    json: Json<'a>,
    replace: &mut dyn FnMut(Placeholder<'a>) -> Json<'a>,
) -> Json<'a> {
    match (Placeholder::of(json), json) {
        (Some(placeholder), _) => replace(placeholder),
        (_, Json::Array(items)) => Json::array(
            cx.arena,
            &Vec::from_iter(items.iter().map(|it| replaced(cx, *it, replace))),
        ),
        (_, Json::Object(members)) => Json::object(
            cx.arena,
            &Vec::from_iter(members.iter().map(|(key, it)| (*key, replaced(cx, *it, replace)))),
        ),
        _ => json,
    }
}

fn value_in<'a>(reply: &Reply<'a>, key: &str) -> Found<'a> {
    let response = match *reply {
        Reply::Answered(_, response) => response,
        Reply::Failed(_, cause) | Reply::NotAsked(cause) => return Err(cause),
    };
    let item = response.at("items").items().iter().rfind(|item| item.at("key").text() == key);
    let item = item.copied().unwrap_or_default();
    match (response.at("systemError").text().trim(), item.at("error").text(), item.at("value")) {
        ("", ..) if response.at("idempotent") != Json::Bool(true) => Err("non-idempotent response"),
        ("", "", value @ Json::String(_)) => Ok(value),
        ("", "", _) => Err("the response has no string for a key"),
        ("", cause, _) | (cause, ..) => Err(cause),
    }
}

/// `object` without placeholders. The error is why a value that has no fallback is missing.
pub fn resolved<'a>(
    cx: &Context<'a>,
    object: Json<'a>,
    providers: &Providers,
) -> Result<Found<'a>, Halt> {
    cx.budget.charge_for(object)?;
    let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
    replaced(cx, object, &mut |it| Json::Bool(keys.entry(it.provider).or_default().insert(it.key)));
    // All are asked before any can suspend, so that one round calls them.
    let asked = Vec::from_iter(keys.into_iter().map(|(name, keys)| {
        cx.budget.charge(keys.len() * keys.len())?;
        Ok((name, providers.ask(cx, name, &Vec::from_iter(keys))?))
    }));
    let replies = asked.into_iter().collect::<Result<BTreeMap<_, _>, Halt>>()?;
    let mut failure = None;
    let object = replaced(cx, object, &mut |it| {
        replies.get(it.provider).map_or(Err(""), |reply| value_in(reply, it.key)).unwrap_or_else(
            |cause| {
                failure = failure.or(it.fallback.is_null().then_some((it.provider, cause)));
                it.fallback
            },
        )
    });
    match failure {
        Some((name, cause)) => cx
            .format(format_args!("failed to retrieve external data from provider {name}: {cause}"))
            .map(Err),
        None => Ok(Ok(object)),
    }
}
