//! `usher check --kubeconfig`: what stands in the way of usher taking a cluster over.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use k8s_openapi::api::authorization::v1::{NonResourceAttributes, SubjectAccessReview};
use serde::Serialize;
use serde_json::json;
use usher_core::access::Access;
use usher_core::dialect::Mode;
use usher_core::json::Arena;
use usher_core::manifest::Document;
use usher_core::policy::Policy;
use usher_core::policy_kind::{KindRole, PolicyKind};
use usher_core::program::Phase;
use usher_core::reference::Reference;
use usher_core::spec::{Diagnostic, Severity};
use usher_engine::local_objects::LocalObjects;
use usher_engine::store::{self, Account, Requirement, Settings};
use usher_kyverno::cleanup::ttl;

use crate::cli::live::Live;
use crate::cli::simulation::{Policies, Source};
use crate::cluster::{Lookups, Resource};

const LOOKUP_TIME: Duration = Duration::from_secs(60);
const NATIVE: &str = "admissionregistration.k8s.io";

/// An admission policy that another engine has generated. The API server enforces it with or without that engine.
#[derive(Serialize)]
pub struct Leftover {
    kind: String,
    name: String,
    /// The policy that it was generated from.
    owner: String,
    #[serde(skip)]
    engine: &'static str,
}

impl std::fmt::Display for Leftover {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { kind, name, owner, engine } = self;
        let effect = if kind.starts_with("Validating") { "deny" } else { "mutate" };
        write!(f, "{kind} {name}: {engine} has generated it from {owner}, ")?;
        write!(f, "and it would still {effect} when {engine} is gone")
    }
}

/// Of the engines whose `dialects` are read.
pub async fn leftovers(live: &Live, dialects: &[String]) -> anyhow::Result<Vec<Leftover>> {
    let mut found = Vec::new();
    for kind in ["ValidatingAdmissionPolicy", "MutatingAdmissionPolicy"] {
        live.each((NATIVE, &[], kind), [""; 2], |object| {
            let metadata = object.at("metadata");
            let owner = metadata
                .at("ownerReferences")
                .items()
                .first()
                .copied()
                .map(|it| (it.at("kind").text(), it.at("name").text()));
            let engine = match owner {
                Some(("ConstraintTemplate", _)) => "Gatekeeper",
                _ if metadata.at_path(&["labels", "app.kubernetes.io/managed-by"]).text()
                    == "kyverno" =>
                {
                    "Kyverno"
                }
                _ => return,
            };
            if dialects.contains(&engine.to_lowercase()) {
                let Reference { kind, name, .. } = Reference::of(object);
                let owner = owner
                    .map_or_else(|| "a policy".to_owned(), |(kind, name)| format!("{kind} {name}"));
                found.push(Leftover { kind, name, owner, engine });
            }
        })
        .await?;
    }
    Ok(found)
}

/// Those that usher would watch.
pub async fn stored<'a>(
    live: &Live,
    settings: &Settings,
    arena: &'a Arena,
) -> anyhow::Result<Policies<'a>> {
    live.policies(|kind| kind.is_watched, settings, arena).await
}

/// The stored documents that the `given` ones may name, and do not replace: GlobalContextEntries, and the
/// policies of exceptions.
pub async fn referred_to<'a>(
    live: &Live,
    given: &Policies<'_>,
    settings: &Settings,
    arena: &'a Arena,
) -> anyhow::Result<Policies<'a>> {
    let given = || given.sources.iter().map(|source| &source.policy);
    let reads_entries =
        given().flat_map(|it| &it.lookups).any(|it| matches!(it.access, Access::GlobalEntry(_)));
    let has_exceptions = given().any(|it| it.kind.role == KindRole::Exception);
    let is_named = |kind: &PolicyKind| {
        reads_entries && kind.kind == "GlobalContextEntry"
            || has_exceptions && kind.role == KindRole::Policy && kind.group.ends_with("kyverno.io")
    };
    let mut stored = live.policies(is_named, settings, arena).await?;
    stored.sources.retain(|it| given().all(|own| own.id.key() != it.policy.id.key()));
    Ok(stored)
}

/// A policy with what is wrong with it, and with what usher's account may not do for it.
pub struct Checked {
    pub policy: Arc<Policy>,
    /// What it can read, write or call, if it is namespaced.
    pub reach: Option<Vec<Requirement>>,
}

/// The GlobalContextEntries that a policy may refer to are among `policies` or `stored`.
pub async fn check(
    live: &Live,
    policies: &Policies<'_>,
    stored: &Policies<'_>,
    account: Account<'_>,
    secret_namespace: &str,
    settings: &Settings,
) -> anyhow::Result<Vec<Checked>> {
    // A review that fails finds nothing lacking, which must not pass for an answer.
    let reviews = Resource::new("authorization.k8s.io", "v1", "subjectaccessreviews", "");
    let mut review = SubjectAccessReview::default();
    review.spec.user = Some("-".to_owned());
    review.spec.non_resource_attributes =
        Some(NonResourceAttributes { verb: Some("get".to_owned()), path: Some("/".to_owned()) });
    live.cluster.create(&reviews, &json!(review)).await.context("cannot ask what usher may do")?;

    let lookups = Lookups::of_cluster(&live.cluster);
    let local_objects = LocalObjects::default();
    let mut checked = Vec::new();
    let others = policies.sources.iter().chain(&stored.sources);
    let mut others: Vec<_> = others.map(|source| Arc::clone(&source.policy)).collect();
    others.sort_by(|a, b| a.id.key().cmp(&b.id.key()));
    for Source { policy, json, .. } in &policies.sources {
        let scan = Settings { mode: Mode::Scan, ..settings.clone() };
        let scanned = store::link(vec![Arc::clone(policy)], LocalObjects::default(), &scan);
        let programs = scanned.programs().iter().filter(|it| it.class.phase == Phase::Validate);
        let targets: Vec<_> = programs
            .filter(|it| it.class.own.is_none())
            .flat_map(|it| it.targets.to_vec())
            .collect();
        let found = lookups.resolve(&local_objects, LOOKUP_TIME, |arena, _, lookup, _| {
            let document = Document::unplaced(json.copy_into(arena));
            let Some(mut found) = settings.dialects.check(
                &document,
                store::MemoryLeft::OfPolicy,
                &others,
                arena,
                lookup,
            )?
            else {
                return Ok(None);
            };
            let mut missing =
                settings.dialects.missing_for_all(&found, &targets, account, lookup)?;
            missing.extend(account.unreadable_secrets(&found, secret_namespace, lookup)?);
            found.diagnostics.extend(missing.into_iter().map(|right| {
                let severity =
                    if right.is_required { Severity::Refused } else { Severity::Warning };
                Diagnostic { severity, message: right.to_string(), path: right.path, line: None }
            }));
            Ok(Some(found))
        });
        let Some(mut found) = found.await? else { continue };
        found.origin = policy.origin.clone();
        let mut of_use = settings.dialects.check_against_settings(&found, *json);
        if of_use.is_empty() && (policy.origin.is_none() || policy.kind.role == KindRole::Exception)
        {
            of_use = settings.dialects.check_use(&found, &others, &Document::unplaced(*json));
        }
        found.diagnostics.extend(of_use);
        found.diagnostics.extend(ttl::mistake(*json).map(|message| Diagnostic {
            severity: Severity::Warning,
            message,
            path: "metadata.labels".to_owned(),
            line: None,
        }));
        let reach = lookups.resolve(&local_objects, LOOKUP_TIME, |_, _, lookup, _| {
            store::requirements(&settings.dialects, &found, &others, lookup)
        });
        let reach = reach
            .await?
            .map_err(|cause| anyhow!("cannot tell what {} can reach: {cause}", found.id))?;
        let reach = Some(reach).filter(|_| !found.id.namespace.is_empty());
        checked.push(Checked { policy: Arc::new(found), reach });
    }
    Ok(checked)
}
