//! Kinds as Kyverno writes them: `Pod`, `apps/v1/Deployment`, `Pod/exec`, `*`.

use std::fmt;

use usher_core::kinds::plural;
use usher_core::lookup::LookupQuery;
use usher_core::program::{Context, Name, Target};
use usher_core::request::Operations;
use usher_expr::schema::TypeName;
use usher_expr::wildcard::{has_wildcard, matches};

use super::fault::{Explain, Result};

/// The built-in kinds with a subresource whose body is of another kind, by group and resource.
const PARENTS: [(&str, &str, &str); 9] = [
    ("", "pods", "Pod"),
    ("", "namespaces", "Namespace"),
    ("", "nodes", "Node"),
    ("", "replicationcontrollers", "ReplicationController"),
    ("", "serviceaccounts", "ServiceAccount"),
    ("", "services", "Service"),
    ("apps", "deployments", "Deployment"),
    ("apps", "replicasets", "ReplicaSet"),
    ("apps", "statefulsets", "StatefulSet"),
];

/// Each part may hold wildcards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KindSelector {
    pub group: Box<str>,
    pub version: Box<str>,
    pub kind: Box<str>,
    pub subresource: Box<str>,
}

fn is_version(text: &str) -> bool {
    let Some(rest) =
        text.strip_prefix('v').filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    else {
        return text == "*";
    };
    matches!(rest.trim_matches(|c: char| c.is_ascii_digit()), "" | "alpha" | "beta")
}

impl fmt::Display for KindSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = [&*self.group, &self.version].into_iter().skip_while(|part| *part == "*");
        let below = Some(&*self.subresource).filter(|below| !below.is_empty());
        f.write_str(&Vec::from_iter(prefix.chain([&*self.kind]).chain(below)).join("/"))
    }
}

impl KindSelector {
    pub fn new(text: &str) -> Self {
        let mut parts: Vec<&str> = text.split('/').collect();
        let last = parts.pop().unwrap_or_default();
        parts.extend(last.split('.'));
        match parts[..] {
            [kind] => Self::of("*", "*", kind, ""),
            ["*", subresource] if subresource == subresource.to_lowercase() => {
                Self::of("*", "*", "*", subresource)
            }
            [version, kind] if is_version(version) => Self::of("*", version, kind, ""),
            [kind, subresource] => Self::of("*", "*", kind, subresource),
            [version, kind, subresource] if is_version(version) => {
                Self::of("*", version, kind, subresource)
            }
            [group, version, kind] => Self::of(group, version, kind, ""),
            [group, version, kind, subresource] => Self::of(group, version, kind, subresource),
            _ => Self::of("", "", "", ""),
        }
    }

    pub fn of(group: &str, version: &str, kind: &str, subresource: &str) -> Self {
        Self {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
            subresource: subresource.into(),
        }
    }

    pub fn targets(&self, operations: Operations) -> Vec<Target> {
        let version = Name::new(&self.version);
        let main = Target { operations, version, ..Target::writes(&self.group, &self.kind) };
        let parent = PARENTS.iter().find(|(_, _, kind)| **kind == *self.kind);
        let below = |subresource: &str| Target {
            kind: Name::Any,
            // A custom kind may share the name of a built-in one, and then shares its plural.
            resource: parent.map_or(Name::Any, |(_, resource, _)| Name::new(resource)),
            subresource: if has_wildcard(subresource) {
                Name::NotEmpty
            } else {
                Name::new(subresource)
            },
            ..main.clone()
        };
        let mut targets = Vec::new();
        targets.extend((!self.subresource.is_empty()).then(|| below(&self.subresource)));
        if matches(&self.kind, "Pod") && self.subresource.is_empty() {
            targets.push(Target { kind: Name::new("Pod"), ..below("ephemeralcontainers") });
        }
        // `Pod/*` is the subresources alone, but `*/*` is everything.
        let names_main =
            self.subresource.is_empty() || (&*self.kind, &*self.subresource) == ("*", "*");
        targets.extend(names_main.then_some(main));
        targets
    }

    pub fn type_name(&self) -> TypeName<'_> {
        TypeName {
            subresource: &self.subresource,
            ..TypeName::of_kind(&self.group, &self.version, &self.kind)
        }
    }

    /// The kind, if that is all that it names.
    pub fn plain_kind(&self) -> Option<&str> {
        let is_plain = [&*self.group, &self.version, &self.subresource] == ["*", "*", ""];
        (is_plain && !has_wildcard(&self.kind)).then_some(&self.kind)
    }

    /// Whether this is the kind of the request's resource and, exactly, its subresource.
    pub fn selects(&self, cx: &Context<'_>) -> Result<bool> {
        Ok(matches(&self.subresource, cx.request.subresource) && self.selects_parent(cx)?)
    }

    /// As in a rule, where whatever selects Pods also selects their ephemeral containers.
    pub fn any_selects(selectors: &[Self], cx: &Context<'_>) -> Result<bool> {
        let request = cx.request;
        let debugging = request.subresource == "ephemeralcontainers"
            && (request.resource.group, request.resource.name) == ("", "pods");
        for selector in selectors {
            if selector.selects(cx)?
                || debugging && selector.subresource.is_empty() && selector.selects_parent(cx)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn selects_parent(&self, cx: &Context<'_>) -> Result<bool> {
        let request = cx.request;
        let resource = cx.request.resource;
        if request.subresource.is_empty() {
            let kind = request.kind;
            return Ok(matches(&self.kind, kind.name)
                && matches(&self.group, kind.group)
                && matches(&self.version, kind.version));
        }
        if !matches(&self.group, resource.group) || !matches(&self.version, resource.version) {
            return Ok(false);
        }
        let built_in = PARENTS
            .iter()
            .find(|(group, name, _)| (*group, *name) == (resource.group, resource.name));
        let kind = match built_in {
            Some((_, _, kind)) => kind,
            // The body of `status`, for one, is the object itself.
            None if request.kind.group == resource.group && request.kind.name != "Scale" => {
                request.kind.name
            }
            None if &*self.kind == "*"
                || !has_wildcard(&self.kind) && plural(&self.kind) == resource.name =>
            {
                return Ok(true);
            }
            None if PARENTS.iter().any(|(_, _, kind)| **kind == *self.kind) => return Ok(false),
            None => {
                let query = LookupQuery::KindOf {
                    group: resource.group,
                    version: resource.version,
                    resource: resource.name,
                };
                let found = cx.lookup.get(&query)?.map_err(str::to_owned);
                found.during(format_args!("failed to find the kind of {}", resource.name))?.text()
            }
        };
        Ok(matches(&self.kind, kind))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_its_parts() {
        for (text, [group, version, kind, subresource]) in [
            ("Pod", ["*", "*", "Pod", ""]),
            ("v1/Pod", ["*", "v1", "Pod", ""]),
            ("Pod/exec", ["*", "*", "Pod", "exec"]),
            ("v1/Pod.status", ["*", "v1", "Pod", "status"]),
            ("*/*", ["*", "*", "*", "*"]),
            ("*/scale", ["*", "*", "*", "scale"]),
            ("*/Pod", ["*", "*", "Pod", ""]),
            ("a.b/v1beta1/K", ["a.b", "v1beta1", "K", ""]),
            ("apps/*/Deployment/scale", ["apps", "*", "Deployment", "scale"]),
        ] {
            assert_eq!(
                KindSelector::new(text),
                KindSelector::of(group, version, kind, subresource),
                "{text}"
            );
        }
    }
}
