//! What a policy reads from the API server and from services, as far as it spells that out.

use crate::model::background::{Access, Touch};
use crate::model::kinds::split_api_version;
use crate::model::spec::Field;

const FOLLOWED: &[&str] = &["list", "watch"];

pub fn touches(spec: &Field<'_>) -> Vec<Touch> {
    let mut touches = Vec::new();
    spec.visit("", &mut |key, field| {
        let text = |key| field.json.at(key).text();
        let mut add = |[group, name, namespace]: [&str; 3], verbs| {
            let namespace = Some(namespace).filter(|it| !it.contains("{{")).unwrap_or_default();
            touches.extend((!name.is_empty() && ![group, name].concat().contains("{{")).then(
                || Touch {
                    path: field.path().to_owned(),
                    group: Some(group.to_owned()),
                    name: name.to_owned(),
                    subresource: String::new(),
                    namespace: namespace.to_owned(),
                    access: Access::Read(verbs),
                },
            ));
        };
        match key {
            "apiCall" => {
                if let Some((place, is_one)) = addressed(text("urlPath")) {
                    let reads = if is_one { &["get"] } else { &["list"] };
                    add(place, if text("method") == "POST" { &["create"] } else { reads });
                }
            }
            "configMap" if !text("namespace").is_empty() => {
                add(["", "configmaps", text("namespace")], &["get"])
            }
            "kubernetesResource" => {
                add([text("group"), text("resource"), text("namespace")], FOLLOWED)
            }
            "paramKind" => {
                add([split_api_version(text("apiVersion")).0, text("kind"), ""], FOLLOWED)
            }
            _ => {
                for call in field.json.text().split("resource.").skip(1) {
                    if let Some((api_version, name, verbs)) = called(call) {
                        add([split_api_version(api_version).0, name, ""], verbs);
                    }
                }
            }
        }
    });
    touches
}

/// The fields that call something other than the API server.
pub fn services(spec: &Field<'_>) -> Vec<String> {
    let mut paths = Vec::new();
    spec.visit("", &mut |key, field| {
        let is_called = |verb| field.json.text().to_lowercase().contains(&format!("http.{verb}("));
        if key == "apiCall" && field.json.get("service").is_some()
            || key == "expression" && ["get", "post"].iter().any(is_called)
        {
            paths.push(field.path().to_owned());
        }
    });
    paths
}

/// The group, resource and namespace of a path, and whether it names one object.
fn addressed(path: &str) -> Option<([&str; 3], bool)> {
    let segments: Vec<_> = path.split('?').next()?.trim_matches('/').split('/').collect();
    let (group, rest) = match segments[..] {
        ["api", _, ref rest @ ..] => ("", rest),
        ["apis", group, _, ref rest @ ..] => (group, rest),
        _ => return None,
    };
    match *rest {
        ["namespaces", namespace, resource, ref below @ ..] => {
            Some(([group, resource, namespace], !below.is_empty()))
        }
        [resource, ref below @ ..] => Some(([group, resource, ""], !below.is_empty())),
        [] => None,
    }
}

/// The first two arguments of what follows `resource.` in CEL, if they are literal, and the verb.
fn called(text: &str) -> Option<(&str, &str, &'static [&'static str])> {
    let (function, arguments) = text.split_once('(')?;
    let verbs: &[_] = match &*function.to_lowercase() {
        "get" => &["get"],
        "list" => &["list"],
        "post" => &["create"],
        _ => return None,
    };
    let mut literals = arguments
        .split([',', ')'])
        .map(|it| it.trim().strip_prefix(['"', '\''])?.strip_suffix(['"', '\'']));
    Some((literals.next()??, literals.next()??, verbs))
}
