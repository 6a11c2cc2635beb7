//! GlobalContextEntry: objects or the answer to a call, kept at hand for every policy.

use std::sync::Arc;
use std::time::Duration;

use usher_core::access::{ObjectAccess, Usage};
use usher_core::json::Json;
use usher_core::lookup::{LookupQuery, Shared};
use usher_core::policy::Policy;
use usher_core::spec::Field;
use usher_expr::api_path::is_name;
use usher_expr::duration;

use crate::fault::{Explain, Result};
use crate::spec::CallSpec;
use crate::variables::{Query, Scope};

/// A GlobalContextEntry, compiled.
pub struct Global {
    source: Source,
    projections: Vec<(Box<str>, Query)>,
}

enum Source {
    /// Group, version, resource and namespace.
    Objects([Box<str>; 4]),
    Call(Box<CallSpec>, Duration),
}

impl Global {
    pub fn compile(spec: &Field<'_>) -> Self {
        let objects =
            spec.only(&["kubernetesResource", "apiCall", "projections"]).get("kubernetesResource");
        let call = spec.get("apiCall");
        if objects.is_set() == call.is_set() {
            spec.fail("exactly one of kubernetesResource and apiCall is required");
        }
        let source = if call.is_set() {
            call.get("retryLimit").integer();
            if call.get("data").is_set() && call.get("method").string() != Some("POST") {
                call.get("data").refuse("data needs the method POST");
            }
            let interval = call.get("refreshInterval");
            let nanos = duration::parse(interval.string().unwrap_or("10m"))
                .and_then(|nanos| u64::try_from(nanos).ok())
                .unwrap_or(0);
            if nanos == 0 {
                interval.fail("expected a duration greater than 0, such as 10m");
            }
            Source::Call(
                Box::new(CallSpec::parse(&call, &["refreshInterval", "retryLimit"])),
                Duration::from_nanos(nanos),
            )
        } else {
            const KEYS: [&str; 4] = ["group", "version", "resource", "namespace"];
            objects.only(&KEYS);
            Source::Objects(KEYS.map(|key| {
                let part = objects.get(key);
                let text = if matches!(key, "version" | "resource") {
                    part.required_string()
                } else {
                    part.string().unwrap_or_default()
                };
                if !text.is_empty() && !is_name(text) {
                    part.fail("that is no valid name");
                }
                text.into()
            }))
        };
        if let Source::Objects([group, _, resource, namespace]) = &source {
            objects.record_lookup(ObjectAccess {
                namespace: namespace.to_string(),
                ..ObjectAccess::of_resource(Usage::Watch, group, resource)
            });
        }
        let projection = |item: &Field<'_>| {
            let path = item.only(&["name", "jmesPath"]).get("jmesPath");
            (
                item.get("name").required_string().into(),
                Query::compile(path.required_string(), &path),
            )
        };
        Self {
            source,
            projections: spec.get("projections").items().iter().map(projection).collect(),
        }
    }
}

/// By name, each or the reason why it cannot be used.
#[derive(Default)]
pub struct Globals(foldhash::HashMap<Box<str>, Result<Arc<Global>, String>>);

impl Globals {
    pub fn new(policies: &[Arc<Policy>]) -> Self {
        let entry = |policy: &Arc<Policy>| {
            let global = policy.body::<Global>()?;
            Some((policy.id.name.clone(), policy.breakage().map_or(Ok(global), Err)))
        };
        Self(policies.iter().filter_map(entry).collect())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// `reference` is the name of an entry, or `name.projection`.
    pub fn get<'a>(&'a self, scope: &Scope<'_, 'a>, reference: &str) -> Result<Json<'a>> {
        let (name, projection) = reference.split_once('.').unwrap_or((reference, ""));
        for part in [name, projection] {
            scope.cx().redactor.derive(&[Json::String(reference)], Json::String(part));
        }
        self.project(scope, name, projection)
    }

    /// An empty projection is the whole entry.
    pub fn project<'a>(
        &'a self,
        scope: &Scope<'_, 'a>,
        name: &str,
        projection: &str,
    ) -> Result<Json<'a>> {
        let cx = scope.cx();
        let confined_to = scope.subject.confined_to;
        let dot = if projection.is_empty() { "" } else { "." };
        if let Some(preset) = scope
            .subject
            .config
            .mocked_entry(cx, cx.format(format_args!("{name}{dot}{projection}"))?)
        {
            return Ok(preset);
        }
        let global = self.0.get(name).ok_or_else(|| format!("failed to fetch entry key={name}"))?;
        let global = global
            .as_ref()
            .map_err(String::clone)
            .during(format_args!("GlobalContextEntry {name}"))?;
        let source = match &global.source {
            Source::Objects([group, version, resource, namespace]) => {
                if let Some(own) = confined_to.filter(|own| **own != **namespace) {
                    return Err(format!(
                        "GlobalContextEntry {name} holds more than the policy namespace {own}"
                    )
                    .into());
                }
                Shared::Objects { group, version, resource, namespace }
            }
            Source::Call(call, refresh) => {
                Shared::Call { call: call.prepare(scope, confined_to)?, refresh: *refresh }
            }
        };
        let data = cx.lookup.get(&LookupQuery::Shared { name, source })?.map_err(str::to_owned)?;
        match global.projections.iter().find(|(known, _)| **known == *projection) {
            Some((_, query)) => query.search(scope, data),
            None if projection.is_empty() => Ok(data),
            None => Err(format!("GlobalContextEntry {name} has no projection {projection}").into()),
        }
    }
}
