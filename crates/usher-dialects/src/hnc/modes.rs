//! The entries of `spec.resources`: which type each names, and in which mode.

use std::collections::BTreeMap;
use std::fmt;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::LookupQuery;
use usher_core::program::Context;
use usher_core::spec::Field;

/// The steps of a search through discovery.
const RESOLVE_STEPS: usize = 1000;

/// Ordered by how much they propagate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    /// `Ignore` or `Remove`.
    Off,
    AllowPropagate,
    Propagate,
}

/// One item of `spec.resources`, as it is written.
pub struct Entry<'a> {
    group: &'a str,
    resource: &'a str,
    pub mode: &'a str,
}

/// The served resource that an entry names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Type<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    pub version: &'a str,
    pub resource: &'a str,
}

/// The synchronization mode of each configured type.
pub type Modes<'a> = BTreeMap<Type<'a>, Mode>;

impl<'a> Entry<'a> {
    pub fn all(configuration: &Field<'a>) -> Vec<Self> {
        let entry = |item: &Field<'a>| {
            let [group, resource, mode] =
                ["group", "resource", "mode"].map(|key| item.get(key).string().unwrap_or_default());
            Self { group, resource, mode }
        };
        configuration.get("spec").get("resources").items().iter().map(entry).collect()
    }

    /// As the manager runs it. Nothing for a word that is no mode, which it runs as `Ignore`.
    pub fn mode(&self) -> Option<Mode> {
        match self.mode {
            "" | "Propagate" => Some(Mode::Propagate),
            "AllowPropagate" => Some(Mode::AllowPropagate),
            "Ignore" | "Remove" => Some(Mode::Off),
            _ => None,
        }
    }

    /// The namespaced type, or why there is none.
    pub fn resolve(&self, cx: &Context<'a>) -> Result<Result<Type<'a>, String>, Halt> {
        let Self { group, resource, .. } = *self;
        if resource.is_empty() {
            return Ok(Err(format!("a resource must be present: {group}/, Resource=")));
        }
        cx.budget.charge(RESOLVE_STEPS)?;
        Ok(match cx.lookup.get(&LookupQuery::Served { group, resource })? {
            Err(cause) => Err(format!("discovery failed: {cause}")),
            Ok(Json::Null) => Err(format!("no matches for {group}/, Resource={resource}")),
            Ok(served) if served.at("namespaced") != Json::Bool(true) => {
                Err(format!("resource {:?} is not namespaced", self.to_string()))
            }
            Ok(served) => {
                let [group, kind, version, resource] =
                    ["group", "kind", "version", "resource"].map(|key| served.at(key).text());
                Ok(Type { group, kind, version, resource })
            }
        })
    }
}

/// The modes in which the manager runs these entries: it skips what it cannot resolve, and takes
/// the first of two for one type.
pub fn running<'a>(cx: &Context<'a>, entries: &[Entry<'a>]) -> Result<Modes<'a>, Halt> {
    let mut modes = Modes::new();
    for entry in entries {
        if let Ok(found) = entry.resolve(cx)? {
            modes.entry(found).or_insert(entry.mode().unwrap_or(Mode::Off));
        }
    }
    Ok(modes)
}

impl Type<'_> {
    /// Whether HNC always propagates it.
    pub fn is_enforced(&self) -> bool {
        self.group == "rbac.authorization.k8s.io" && matches!(self.kind, "Role" | "RoleBinding")
    }

    pub fn is_core(&self, kind: &str) -> bool {
        self.group.is_empty() && self.kind == kind
    }
}

/// `resource.group`, as it was written.
impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.resource, self.group)
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}, Kind={}", self.group, self.version, self.kind)
    }
}
