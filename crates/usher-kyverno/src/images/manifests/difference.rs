//! Where an object differs from its signed manifest, outside the fields that are ignored.

use serde::Serialize;
use usher_core::budget::Halt;
use usher_core::json::{Json, MemberIndex};
use usher_core::program::Context;
use usher_expr::pod_controller::pod_path;
use usher_expr::wildcard;

use crate::spec::Manifests;

const MAX_DIFFERENCES: usize = 20;

/// What the API server and usual controllers set, by kind. Each also stands for all that starts with it.
const SET_BY_OTHERS: [(&str, &str); 9] = [
    (
        "*",
        "status metadata.namespace metadata.managedFields metadata.resourceVersion metadata.selfLink \
         metadata.creationTimestamp metadata.uid metadata.generation metadata.finalizers \
         metadata.labels.app.kubernetes.io/instance metadata.annotations.namespace \
         metadata.annotations.control-plane.alpha.kubernetes.io/leader \
         metadata.annotations.kubectl.kubernetes.io/last-applied-configuration \
         metadata.annotations.deprecated.daemonset.template.generation \
         metadata.annotations.deployment.kubernetes.io/revision \
         spec.containers.*.imagePullPolicy spec.containers.*.terminationMessageP spec.dnsPolicy \
         spec.restartPolicy spec.schedulerName spec.terminationGracePeriodSeconds",
    ),
    (
        "Pod",
        "spec.volumes.*.name spec.volumes.*.projected. spec.volumes.*.configMap.defaultMode \
         spec.containers.*.volumeMounts. spec.tolerations. spec.enableServiceLinks spec.preemptionPolicy \
         spec.priority spec.serviceAccount",
    ),
    (
        "Deployment",
        "spec.progressDeadlineSeconds spec.revisionHistoryLimit spec.strategy. \
         spec.containers.*.ports.*.protocol spec.containers.*.resources spec.securityContext",
    ),
    ("CustomResourceDefinition", "spec.conversion.strategy spec.names.listKind"),
    (
        "Service",
        "spec.ports.*.nodePort spec.clusterIP spec.sessionAffinity spec.type spec.ipFamilies. \
         spec.ipFamilyPolicy spec.internalTrafficPolicy",
    ),
    ("ClusterPolicy", OF_POLICIES),
    ("Policy", OF_POLICIES),
    ("ServiceAccount", "secrets.*.name imagePullSecrets.*.name"),
    ("Route", "spec.host"),
];
const OF_POLICIES: &str = "metadata.annotations.pod-policies.kyverno.io/autogen-controllers \
    spec.failurePolicy spec.background spec.validationFailureAction";
const OF_SIGNATURES: [&str; 5] =
    ["message", "signature", "certificate", "bundle", "resourceBundleRef"];
/// Fields for which a zero value means something else than none.
const ZERO_MATTERS: [&str; 4] =
    ["securityContext", "automountServiceAccountToken", "hostUsers", "replicas"];

/// One field, as upstream words it.
#[derive(Serialize)]
pub struct Difference<'a> {
    key: String,
    values: Values<'a>,
}

#[derive(Serialize)]
struct Values<'a> {
    after: Json<'a>,
    before: Json<'a>,
}

/// Compares manifests with the object of one request.
pub struct Comparison<'c, 'a> {
    cx: &'c Context<'a>,
    /// Wildcards for keys with dots between their parts.
    ignored: Vec<String>,
}

/// As upstream matches a part of an object's name: any, a prefix, or one of a list.
fn names(pattern: &str, text: &str) -> bool {
    let one = |pattern: &str| match pattern.trim() {
        "" => true,
        "-" => text.is_empty(),
        pattern => {
            pattern.strip_suffix('*').map_or(pattern == text, |start| text.starts_with(start))
        }
    };
    pattern.split(',').any(one)
}

impl<'c, 'a> Comparison<'c, 'a> {
    pub fn new(manifests: &Manifests, cx: &'c Context<'a>) -> Self {
        let request = cx.request;
        let kind = request.kind.name;
        // Upstream finds these anywhere in a key, so that `status` covers any field with that word in it.
        let template =
            String::from_iter(pod_path(kind).unwrap_or_default().iter().flat_map(|key| [key, "."]));
        let built_in = SET_BY_OTHERS.iter().filter(|(own, _)| ["*", kind].contains(own));
        let built_in = built_in.flat_map(|(_, fields)| fields.split_whitespace());
        let built_in =
            built_in.flat_map(|field| [format!("{field}*"), format!("{template}{field}*")]);
        let signatures =
            OF_SIGNATURES.map(|name| format!("metadata.annotations.{}/{name}*", manifests.domain));
        let parts = [
            request.kind.group,
            request.kind.version,
            kind,
            request.object_name(),
            request.namespace,
        ];
        let is_its = |object: &[String; 5]| {
            object.iter().zip(parts).all(|(pattern, part)| names(pattern, part))
        };
        let own = manifests
            .ignored
            .iter()
            .filter(|it| it.objects.is_empty() || it.objects.iter().any(is_its));
        let own = own
            .flat_map(|it| &it.fields)
            .flat_map(|field| [format!("{field}*"), format!("*.{field}*")]);
        Self { cx, ignored: built_in.chain(signatures).chain(own).collect() }
    }

    /// The first few.
    pub fn differences(&self, manifest: Json<'a>) -> Result<Vec<Difference<'a>>, Halt> {
        let mut found = Vec::new();
        self.walk("", manifest, self.cx.object, &mut found)?;
        found.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(found)
    }

    fn walk(
        &self,
        key: &str,
        before: Json<'a>,
        after: Json<'a>,
        found: &mut Vec<Difference<'a>>,
    ) -> Result<(), Halt> {
        self.cx.budget.charge(16 + key.len())?;
        if found.len() == MAX_DIFFERENCES {
            return Ok(());
        }
        let below = |part: &dyn std::fmt::Display| {
            if key.is_empty() { part.to_string() } else { format!("{key}.{part}") }
        };
        match (before, after) {
            (Json::Object(_), Json::Object(_) | Json::Null) | (Json::Null, Json::Object(_)) => {
                let [old, new] = [before, after].map(|json| MemberIndex::new(json.members()));
                let added = after.members().iter().filter(|(name, _)| old.get(name).is_none());
                for (name, _) in before.members().iter().chain(added) {
                    let [before, after] =
                        [&old, &new].map(|index| index.get(name).unwrap_or_default());
                    self.walk(&below(name), before, after, found)?;
                }
            }
            (Json::Array(_), Json::Array(_) | Json::Null) | (Json::Null, Json::Array(_)) => {
                for index in 0..before.items().len().max(after.items().len()) {
                    let [before, after] = [before, after]
                        .map(|json| json.items().get(index).copied().unwrap_or_default());
                    self.walk(&below(&index), before, after, found)?;
                }
            }
            _ if is_equivalent(key, before, after) => {}
            _ => {
                self.cx.budget.charge(self.ignored.len() * key.len())?;
                if !self.ignored.iter().any(|pattern| wildcard::matches(pattern, key)) {
                    let [before, after] = [before, after].map(|it| self.shown(it));
                    found
                        .push(Difference { key: key.to_owned(), values: Values { after, before } });
                }
            }
        }
        Ok(())
    }

    /// The signed manifest of a Secret holds data that no redactor has seen.
    fn shown(&self, value: Json<'a>) -> Json<'a> {
        if self.cx.request.is_about_a_secret() && !value.is_null() {
            Json::String(usher_core::text::REDACTED)
        } else {
            value
        }
    }
}

/// The API server leaves out most zero values, and a webhook may spell an image out.
fn is_equivalent(key: &str, before: Json<'_>, after: Json<'_>) -> bool {
    let is_zero = |json| matches!(json, Json::Bool(false) | Json::Int(0) | Json::String(""));
    match (before, after) {
        _ if before == after => true,
        (Json::Null, value) | (value, Json::Null) => {
            is_zero(value) && !key.split('.').any(|part| ZERO_MATTERS.contains(&part))
        }
        (Json::String(before), Json::String(after)) if key.ends_with("image") => {
            after.strip_prefix("docker.io/") == Some(before)
                || after.strip_suffix(":latest") == Some(before)
        }
        _ => false,
    }
}
