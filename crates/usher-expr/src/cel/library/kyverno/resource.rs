//! Reads and posts objects through the API server, with usher's own credentials.
//!
//! Upstream gives a namespaced policy the signatures without a namespace, and every other policy
//! those with one. Both compile here, and every path is held against the policy's namespace.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use usher_core::json::Json;
use usher_core::kinds::plural;
use usher_core::lookup::{Call, Destination, Found, LookupQuery, failed_status};

use super::pairs;
use crate::api_path::{self, is_name};
use crate::cel::library::Function;
use crate::cel::library::arguments::{receiver, texts};
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};
use crate::golang::Quoted;

/// Its content is a list of the API version and the resource.
const RESOURCE: &str = "schema.GroupVersionResource";

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        "resource.Get",
        &[
            "string string string string -> dyn",
            "string string string -> dyn",
            "schema.GroupVersionResource string string -> dyn",
            "schema.GroupVersionResource string -> dyn",
        ],
        get,
    )
    .also("resource.get"),
    Function::new(
        "resource.List",
        &[
            "string string string -> dyn",
            "string string string map<string,string> -> dyn",
            "string string -> dyn",
            "string string map<string,string> -> dyn",
            "schema.GroupVersionResource string -> dyn",
            "schema.GroupVersionResource string map<string,string> -> dyn",
            "schema.GroupVersionResource -> dyn",
            "schema.GroupVersionResource map<string,string> -> dyn",
        ],
        list,
    )
    .also("resource.list"),
    Function::new(
        "resource.Post",
        &["string string string map<string,dyn> -> dyn", "string string map<string,dyn> -> dyn"],
        post,
    )
    .also("resource.post"),
    Function::new("resource.ToGVR", &["string string -> schema.GroupVersionResource"], to_resource)
        .also("resource.toGVR"),
];

fn segment<'a>(site: &CallSite<'_, 'a>, text: &str) -> Result<String, Error<'a>> {
    site.work(8 + text.len())?;
    if is_name(text) {
        Ok(format!("/{text}"))
    } else {
        Err(site.fail(format_args!("{} is not a valid name", Quoted(text))))
    }
}

fn root<'a>(site: &CallSite<'_, 'a>, api_version: &str) -> Result<String, Error<'a>> {
    Ok(match api_version.split_once('/').unwrap_or(("", api_version)) {
        ("", version) => format!("/api{}", segment(site, version)?),
        (group, version) => format!("/apis{}{}", segment(site, group)?, segment(site, version)?),
    })
}

/// The path of a collection, or with a `name` of one object. `place` is the API version, the
/// resource with any subresource, and the namespace if the call gives one.
fn path<'a>(
    site: &CallSite<'_, 'a>,
    place: &[Value<'a>],
    name: Option<&str>,
) -> Result<String, Error<'a>> {
    let place = receiver(RESOURCE, place).map_or_else(
        |_| place.to_vec(),
        |(both, rest)| both.items().chain(rest.iter().copied()).collect(),
    );
    let own = site.activation.confined_to();
    let [api_version, resource, namespace] = texts(&place).or_else(|_| {
        texts(&place)
            .map(|[api_version, resource]| [api_version, resource, own.unwrap_or_default()])
    })?;
    let mut path = root(site, api_version)?;
    let mut resources = resource.split('/');
    let scope = ["namespaces", namespace].into_iter().filter(|_| !namespace.is_empty());
    for part in scope.chain(resources.next()).chain(name).chain(resources) {
        path += &segment(site, part)?;
    }
    api_path::check(&path, own).map_err(|cause| site.error(cause))
}

fn send<'a>(
    site: &CallSite<'_, 'a>,
    path: &str,
    body: Option<&str>,
) -> Result<Found<'a>, Error<'a>> {
    Ok(site
        .cx
        .lookup
        .get(&LookupQuery::Call(Call { destination: Destination::ApiServer(path), body }))?)
}

/// Whether a lookup failed because there is no such object, in the API server's words or in those
/// of a run without a cluster.
fn is_absent(cause: &str) -> bool {
    cause.ends_with("\" not found")
        || failed_status(cause) == Some(404)
        || matches!(
            cause,
            "the server could not find the requested resource"
                | "not found among the documents given"
        )
}

fn get<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let [place @ .., Value::String(name)] = arguments else { return Err(Error::NoOverload) };
    match send(site, &path(site, place, Some(name))?, None)? {
        Ok(object) => Ok(object.into()),
        Err(cause) if is_absent(cause) => Ok(Value::Null),
        Err(cause) => Err(site.fail(format_args!("failed to get resource: {cause}"))),
    }
}

fn list<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (place, labels) = match arguments {
        [place @ .., labels] if labels.is_map() => (place, pairs(site, *labels)?),
        place => (place, Vec::new()),
    };
    let mut path = path(site, place, None)?;
    for (position, (key, value)) in labels.into_iter().enumerate() {
        // Anything else could add terms to the selector.
        let is_plain = |text: &&str| {
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
        };
        if let Some(text) = [key, value].into_iter().find(|text| !is_plain(text)) {
            return Err(site.fail(format_args!(
                "failed to list resource: {} is not valid in a label",
                Quoted(text)
            )));
        }
        path += if position == 0 { "?labelSelector=" } else { "%2C" };
        path.extend(utf8_percent_encode(&format!("{key}={value}"), NON_ALPHANUMERIC));
    }
    let list = send(site, &path, None)?
        .map_err(|cause| site.fail(format_args!("failed to list resource: {cause}")))?;
    with_typed_items(site, list).map(Value::from)
}

/// The API server leaves the type out of the items of a built-in kind, and client-go fills it in.
fn with_typed_items<'a>(site: &CallSite<'_, 'a>, list: Json<'a>) -> Result<Json<'a>, Error<'a>> {
    let items = list.at("items").items();
    let kind = list.at("kind").text().strip_suffix("List").filter(|kind| !kind.is_empty());
    let Some(kind) = kind.filter(|_| items.first().is_some_and(|it| it.get("kind").is_none()))
    else {
        return Ok(list);
    };
    site.work(8 * items.len())?;
    let arena = site.arena();
    let head = [("apiVersion", list.at("apiVersion")), ("kind", Json::String(kind))];
    let typed = items.iter().map(|item| Json::object(arena, &[&head, item.members()].concat()));
    Ok(list.with(arena, "items", Json::Array(arena.alloc_slice_fill_iter(typed))))
}

fn post<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let [place @ .., object @ (Value::Map(_) | Value::JsonMap(_))] = arguments else {
        return Err(Error::NoOverload);
    };
    let object = site.json(*object)?;
    // A subresource belongs to the object that the body names.
    let is_below = matches!(place, [_, Value::String(resource), ..] if resource.contains('/'));
    let path = path(site, place, is_below.then(|| object.at_path(&["metadata", "name"]).text()))?;
    let answer = send(site, &path, Some(&object.to_string()))?;
    answer
        .map(Value::from)
        .map_err(|cause| site.fail(format_args!("failed to create resource: {cause}")))
}

/// Asks discovery, and goes by Kubernetes' conventions where that knows nothing of the version.
fn to_resource<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let [api_version, kind] = texts(arguments)?;
    let path =
        api_path::check(&root(site, api_version)?, None).map_err(|cause| site.error(cause))?;
    let resource = match send(site, &path, None)?.map(|answer| answer.at("resources").items()) {
        Ok(known @ [_, ..]) => {
            site.work(8 * known.len())?;
            let of_kind = known.iter().filter(|resource| resource.at("kind").text() == kind);
            let name =
                of_kind.map(|resource| resource.at("name").text()).find(|name| !name.contains('/'));
            name.ok_or_else(|| {
                site.fail(format_args!(
                    "no matches for kind {} in version {}",
                    Quoted(kind),
                    Quoted(api_version)
                ))
            })?
        }
        _ => site.keep(&plural(kind))?,
    };
    Ok(Value::tagged(
        site.arena(),
        RESOURCE,
        Value::list(site.arena(), &[api_version, resource].map(Value::String)),
    ))
}
