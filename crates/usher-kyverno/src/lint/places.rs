//! Whether the objects that a rule generates, clones or mutates can be where it says.
//!
//! A kind that is not served, or that holds a variable, passes. Each write is checked again when
//! it is made.

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::kinds::split_api_version;
use usher_core::lookup::{Lookup, LookupQuery};
use usher_core::spec::Field;

struct Places<'a> {
    lookup: &'a dyn Lookup,
    is_confined: bool,
    /// The namespace of a Policy, unless its file leaves that open.
    own: Option<&'a str>,
}

pub fn check_places(document: &Field<'_>, lookup: &dyn Lookup) -> Result<(), Halt> {
    let is_confined = document.json.at("kind").text() == "Policy";
    let own = document.json.at_path(&["metadata", "namespace"]).text();
    let places =
        Places { lookup, is_confined, own: (is_confined && !own.is_empty()).then_some(own) };
    for rule in document.get("spec").get("rules").items() {
        for target in rule.get("mutate").get("targets").items() {
            let namespace = target.get("namespace");
            if !namespace.json.text().is_empty() {
                places.require_own(&namespace, "mutate resources in");
            }
        }
        let generate = rule.get("generate");
        let mut patterns = generate.get("foreach").items();
        if patterns.is_empty() && !generate.json.members().is_empty() {
            patterns.push(generate);
        }
        patterns.iter().try_for_each(|pattern| places.check_pattern(pattern))?;
    }
    Ok(())
}

impl Places<'_> {
    fn check_pattern(&self, pattern: &Field<'_>) -> Result<(), Halt> {
        let namespace = pattern.get("namespace");
        let clone = pattern.get("clone");
        let list = pattern.get("cloneList");
        self.require_own(&namespace, "generate resources in");
        for source in [&clone, &list].into_iter().filter(|it| !it.json.members().is_empty()) {
            self.require_own(&source.get("namespace"), "clone resources from");
        }
        if !list.json.members().is_empty() {
            return self.check_list(&list);
        }
        let [api_version, kind] = ["apiVersion", "kind"].map(|key| pattern.json.at(key).text());
        match (self.is_namespaced(api_version, kind)?, namespace.json.text()) {
            (Some(false), _) if self.is_confined => pattern
                .get("kind")
                .refuse(format!("the target must be a namespaced resource: {kind}")),
            (Some(true), "") => {
                namespace.refuse("target namespace must be set for a namespaced resource")
            }
            // Kyverno 1.1 named no apiVersion, and passed over such a namespace.
            (Some(false), given) if !given.is_empty() && !api_version.is_empty() => {
                namespace.refuse("target namespace must not be set for a cluster-wide resource")
            }
            _ => {}
        }
        Ok(())
    }

    fn check_list(&self, list: &Field<'_>) -> Result<(), Halt> {
        let kinds = list.get("kinds");
        let namespace = list.get("namespace");
        let mut namespaced = false;
        let mut cluster_wide = false;
        for written in kinds.strings() {
            let (api_version, kind) = written.rsplit_once('/').unwrap_or(("", written));
            let found = self.is_namespaced(api_version, kind)?;
            namespaced |= found == Some(true);
            cluster_wide |= found == Some(false);
        }
        match (namespaced, cluster_wide, namespace.json.text().is_empty()) {
            (_, true, _) if self.is_confined => {
                kinds.refuse("the source in cloneList must be a namespaced resource")
            }
            (true, true, _) => kinds.refuse("mixed scope of target resources is forbidden"),
            (true, false, true) => {
                namespace.refuse("namespace is required for namespaced target resources")
            }
            (false, true, false) => {
                namespace.refuse("namespace is forbidden for cluster-wide target resources")
            }
            _ => {}
        }
        Ok(())
    }

    fn require_own(&self, namespace: &Field<'_>, doing: &str) {
        let given = namespace.json.text();
        if let Some(own) = self.own.filter(|own| *own != given) {
            namespace.refuse(format!(
                "a namespaced policy cannot {doing} other namespaces, expected: {own}, received: {given}"
            ));
        }
    }

    fn is_namespaced(&self, api_version: &str, kind: &str) -> Result<Option<bool>, Halt> {
        if kind.is_empty() || kind.contains("{{") || api_version.contains("{{") {
            return Ok(None);
        }
        let group = split_api_version(api_version).0;
        let served =
            self.lookup.get(&LookupQuery::Served { group, resource: kind })?.unwrap_or_default();
        let is_it = served.at("kind").text() == kind
            && (api_version.is_empty() || served.at("group").text() == group);
        Ok(is_it.then(|| served.at("namespaced") == Json::Bool(true)))
    }
}
