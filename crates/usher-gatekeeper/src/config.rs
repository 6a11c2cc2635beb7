//! Config and SyncSet: the namespaces that each process leaves out, and the kinds in the inventory.

use std::sync::Arc;

use usher_core::access::{ObjectAccess, Usage};
use usher_core::policy::Policy;
use usher_core::spec::Field;

use crate::matching::read_patterns;

/// What a Config can keep out of a namespace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Process {
    Webhook,
    MutationWebhook,
    Audit,
    Sync,
}

/// An `apiVersion` and a kind.
pub type ObjectType = [Box<str>; 2];

/// A Config, or a SyncSet, which has no exclusions.
pub struct Config {
    /// Patterns of namespaces. An absent process is each.
    exclusions: Vec<(Option<Process>, Box<str>)>,
    pub synced: Vec<ObjectType>,
}

fn read_types(list: &Field<'_>) -> Vec<ObjectType> {
    let read = |item: &Field<'_>| {
        let group =
            item.only(&["group", "kind", "version"]).get("group").string().unwrap_or_default();
        let (version, kind) =
            (item.get("version").required_string(), item.get("kind").required_string());
        let api_version =
            if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") };
        item.record_lookup(ObjectAccess::of_kind(Usage::Watch, Some(&api_version), Some(kind)));
        (!version.is_empty() && !kind.is_empty()).then(|| [api_version.into(), kind.into()])
    };
    list.items().iter().filter_map(read).collect()
}

impl Config {
    pub fn compile(name: &str, document: &Field<'_>) -> Self {
        const PROCESSES: [(&str, Option<Process>); 5] = [
            ("*", None),
            ("audit", Some(Process::Audit)),
            ("mutation-webhook", Some(Process::MutationWebhook)),
            ("sync", Some(Process::Sync)),
            ("webhook", Some(Process::Webhook)),
        ];
        if name != "config" {
            document.get("metadata").get("name").fail("config resource must have name 'config'");
        }
        let spec = document.get("spec");
        let mut exclusions = Vec::new();
        for entry in spec.only(&["match", "readiness", "sync", "validation"]).get("match").items() {
            entry.only(&["excludedNamespaces", "processes"]);
            let patterns = read_patterns(entry.get("excludedNamespaces").items());
            for process in
                entry.get("processes").items().iter().filter_map(|it| it.one_of(&PROCESSES))
            {
                exclusions.extend(patterns.iter().map(|pattern| (process, pattern.clone())));
            }
        }
        Self {
            exclusions,
            synced: read_types(&spec.get("sync").only(&["syncOnly"]).get("syncOnly")),
        }
    }

    pub fn of_sync_set(spec: &Field<'_>) -> Self {
        Self { exclusions: Vec::new(), synced: read_types(&spec.only(&["gvks"]).get("gvks")) }
    }

    /// That of `policy`, if it is a SyncSet or the Config that counts. One from a file need not name its namespace.
    pub fn of(policy: &Policy, gatekeeper_namespace: &str) -> Option<Arc<Self>> {
        let counts = match &*policy.id.namespace {
            "" => true,
            "default" if policy.origin.is_some() => &*policy.id.name == "config",
            namespace => namespace == gatekeeper_namespace && &*policy.id.name == "config",
        };
        policy.body().filter(|_| counts)
    }

    /// Patterns of namespaces.
    pub fn excluded_from(&self, process: Process) -> impl Iterator<Item = Box<str>> {
        let own = self.exclusions.iter().filter(move |(own, _)| own.is_none_or(|it| it == process));
        own.map(|(_, pattern)| pattern.clone())
    }
}
