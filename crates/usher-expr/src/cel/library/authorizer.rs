//! Kubernetes' authorizer. Each step adds to a map of attributes, and `check` sends them as a
//! SubjectAccessReview. An authorizer without attributes stands for the user of the request.

use usher_core::json::{Arena, Json, Member};
use usher_core::lookup::{ACCESS_REVIEWS, Call, Destination, LookupQuery};

use super::Function;
use super::arguments::{receiver, texts};
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};
use crate::names::{label, subdomain};

/// The CEL type name of `authorizer`.
pub const AUTHORIZER: &str = "kubernetes.authorization.Authorizer";
const PATH: &str = "kubernetes.authorization.PathCheck";
const GROUP: &str = "kubernetes.authorization.GroupCheck";
/// The CEL type name of `authorizer.requestResource`.
pub const RESOURCE_CHECK: &str = "kubernetes.authorization.ResourceCheck";
const DECISION: &str = "kubernetes.authorization.Decision";

/// So that one expression can afford two checks.
const CHECK_COST: usize = 350_000;

const NARROW: &[&str] =
    &["kubernetes.authorization.ResourceCheck . string -> kubernetes.authorization.ResourceCheck"];
const FLAG: &[&str] = &["kubernetes.authorization.Decision . -> bool"];
const TEXT: &[&str] = &["kubernetes.authorization.Decision . -> string"];

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        "path",
        &["kubernetes.authorization.Authorizer . string -> kubernetes.authorization.PathCheck"],
        |site, arguments| step(site, arguments, AUTHORIZER, PATH),
    ),
    Function::new(
        "group",
        &["kubernetes.authorization.Authorizer . string -> kubernetes.authorization.GroupCheck"],
        |site, arguments| step(site, arguments, AUTHORIZER, GROUP),
    ),
    Function::new(
        "resource",
        &["kubernetes.authorization.GroupCheck . string -> kubernetes.authorization.ResourceCheck"],
        |site, arguments| step(site, arguments, GROUP, RESOURCE_CHECK),
    ),
    Function::new(
        "serviceAccount",
        &[
            "kubernetes.authorization.Authorizer . string string -> kubernetes.authorization.Authorizer",
        ],
        service_account,
    ),
    Function::new("subresource", NARROW, narrow),
    Function::new("namespace", NARROW, narrow),
    Function::new("name", NARROW, narrow),
    Function::new("fieldSelector", NARROW, select),
    Function::new("labelSelector", NARROW, select),
    Function::new(
        "check",
        &[
            "kubernetes.authorization.PathCheck . string -> kubernetes.authorization.Decision",
            "kubernetes.authorization.ResourceCheck . string -> kubernetes.authorization.Decision",
        ],
        check,
    ),
    Function::new("allowed", FLAG, |_, arguments| {
        Ok(Value::Bool(status(arguments)?.at("allowed") == Json::Bool(true)))
    }),
    Function::new("reason", TEXT, |_, arguments| {
        Ok(Value::String(status(arguments)?.at("reason").text()))
    }),
    Function::new("errored", FLAG, |_, arguments| {
        Ok(Value::Bool(!status(arguments)?.at("evaluationError").text().is_empty()))
    }),
    Function::new("error", TEXT, |_, arguments| {
        Ok(Value::String(status(arguments)?.at("evaluationError").text()))
    }),
];

fn attributes<'a, const N: usize>(
    name: &str,
    arguments: &[Value<'a>],
) -> Result<(Json<'a>, [&'a str; N]), Error<'a>> {
    let (Value::JsonMap(members), rest) = receiver(name, arguments)? else {
        return Err(Error::NoOverload);
    };
    Ok((Json::Object(members), texts(rest)?))
}

fn status<'a>(arguments: &[Value<'a>]) -> Result<Json<'a>, Error<'a>> {
    attributes(DECISION, arguments).map(|(status, [])| status)
}

/// Sets the attribute that the function is named for.
fn step<'a>(
    site: &CallSite<'_, 'a>,
    arguments: &[Value<'a>],
    from: &str,
    to: &'static str,
) -> Evaluated<'a> {
    let (known, [text]) = attributes(from, arguments)?;
    site.work(64 + text.len() / 8)?;
    if matches!(site.name, "path" | "resource") && text.trim().is_empty() {
        return Err(site.fail(format_args!("{} must not be empty", site.name)));
    }
    Ok(Value::tagged(
        site.arena(),
        to,
        known.with(site.arena(), site.name, Json::String(text)).into(),
    ))
}

fn narrow<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    step(site, arguments, RESOURCE_CHECK, RESOURCE_CHECK)
}

fn select<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (_, [selector]) = attributes(RESOURCE_CHECK, arguments)?;
    site.spend(10 + selector.len().div_ceil(10) + 50 * selector.len().div_ceil(2))?;
    narrow(site, arguments)
}

fn service_account<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (_, [namespace, name]) = attributes(AUTHORIZER, arguments)?;
    site.work(namespace.len() + name.len())?;
    if !subdomain(name).is_empty() {
        return Err(Error::Failed("Invalid service account name"));
    }
    if !label(namespace).is_empty() {
        return Err(Error::Failed("Invalid service account namespace"));
    }
    let arena = site.arena();
    let groups =
        ["system:serviceaccounts", site.keep(&format!("system:serviceaccounts:{namespace}"))?];
    let username = site.keep(&format!("system:serviceaccount:{namespace}:{name}"))?;
    let user = Json::object(
        arena,
        &[
            ("username", Json::String(username)),
            ("groups", Json::array(arena, &groups.map(Json::String))),
        ],
    );
    Ok(Value::tagged(arena, AUTHORIZER, Json::object(arena, &[("userInfo", user)]).into()))
}

/// An object of those members that say something.
fn stated<'a>(arena: &'a Arena, members: impl IntoIterator<Item = Member<'a>>) -> Json<'a> {
    let members = members
        .into_iter()
        .filter(|(_, value)| !matches!(value, Json::Null | Json::String("") | Json::Object([])));
    Json::object(arena, &members.collect::<Vec<_>>())
}

fn check<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (known, [verb]) =
        attributes(RESOURCE_CHECK, arguments).or_else(|_| attributes(PATH, arguments))?;
    site.spend(CHECK_COST)?;
    let arena = site.arena();
    let verb = ("verb", Json::String(verb));
    let action = match known.get("path") {
        Some(path) => ("nonResourceAttributes", stated(arena, [("path", path), verb])),
        None => {
            let names = ["group", "resource", "subresource", "namespace", "name"]
                .map(|key| (key, known.at(key)));
            let selectors = ["fieldSelector", "labelSelector"]
                .map(|key| (key, stated(arena, [("rawSelector", known.at(key))])));
            let members =
                [verb, ("version", Json::String("*"))].into_iter().chain(names).chain(selectors);
            ("resourceAttributes", stated(arena, members))
        }
    };
    let user = known.get("userInfo").unwrap_or(site.cx.request.user_info);
    let identity = ["groups", "uid", "extra"].map(|key| (key, user.at(key)));
    let spec = stated(arena, [action, ("user", user.at("username"))].into_iter().chain(identity));
    let review = [
        ("apiVersion", Json::String("authorization.k8s.io/v1")),
        ("kind", Json::String("SubjectAccessReview")),
        ("spec", spec),
    ];
    let body = site.cx.format(format_args!("{}", Json::Object(&review)))?;
    let call = Call { destination: Destination::ApiServer(ACCESS_REVIEWS), body: Some(body) };
    let status = match site.cx.lookup.get(&LookupQuery::Call(call))? {
        Ok(answer) => Json::Object(answer.at("status").members()),
        Err(cause) => Json::object(arena, &[("evaluationError", Json::String(cause))]),
    };
    Ok(Value::tagged(arena, DECISION, status.into()))
}
