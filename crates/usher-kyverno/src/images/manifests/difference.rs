//! Where an object differs from its signed manifest, outside the fields that are ignored.

use serde::Serialize;
use usher_core::budget::Halt;
use usher_core::json::{Json, MemberIndex};
use usher_core::program::Context;
use usher_expr::pod_controller::pod_path;
use usher_expr::wildcard;

use crate::spec::Manifests;

const MAX_DIFFERENCES: usize = 20;

/// What the API server and usual controllers set, by kind. Each also stands for the fields below it.
const SET_BY_OTHERS: [(&str, &str); 2] = [
    (
        "*",
        "status metadata.namespace metadata.managedFields metadata.resourceVersion metadata.selfLink \
         metadata.creationTimestamp metadata.uid metadata.generation metadata.finalizers \
         metadata.labels.app.kubernetes.io/instance metadata.annotations.namespace \
         metadata.annotations.control-plane.alpha.kubernetes.io/leader \
         metadata.annotations.kubectl.kubernetes.io/last-applied-configuration \
         metadata.annotations.deprecated.daemonset.template.generation \
         metadata.annotations.deployment.kubernetes.io/revision",
    ),
    ("ServiceAccount", "secrets.*.name imagePullSecrets.*.name"),
];
/// The values that they give to fields which a manifest lacks, as `field=value`. Both may hold wildcards.
const DEFAULTS: [(&str, &str); 8] = [
    (
        "*",
        "spec.*ontainers.*.imagePullPolicy=* spec.*ontainers.*.ports.*.protocol=TCP \
         spec.*ontainers.*.terminationMessagePath=/dev/termination-log \
         spec.*ontainers.*.terminationMessagePolicy=File spec.dnsPolicy=ClusterFirst \
         spec.restartPolicy=Always spec.schedulerName=default-scheduler \
         spec.terminationGracePeriodSeconds=30 spec.volumes.*.defaultMode=420",
    ),
    (
        "Pod",
        // `serviceAccount` only repeats `serviceAccountName`.
        "spec.enableServiceLinks=true spec.preemptionPolicy=* spec.priority=* spec.serviceAccount=* \
         spec.serviceAccountName=default",
    ),
    (
        "Deployment",
        "spec.progressDeadlineSeconds=600 spec.revisionHistoryLimit=10 spec.strategy.type=RollingUpdate \
         spec.strategy.rollingUpdate.max*=25% spec.template.spec.serviceAccount=*",
    ),
    ("CustomResourceDefinition", "spec.conversion.strategy=None spec.names.listKind=*"),
    (
        "Service",
        "spec.ports.*.nodePort=* spec.clusterIP*=* spec.sessionAffinity=None spec.type=ClusterIP \
         spec.ipFamil*=* spec.internalTrafficPolicy=Cluster",
    ),
    ("ClusterPolicy", OF_POLICIES),
    ("Policy", OF_POLICIES),
    ("Route", "spec.host=*"),
];
const OF_POLICIES: &str = "metadata.annotations.pod-policies.kyverno.io/autogen-controllers=* \
    spec.failurePolicy=Fail spec.background=true spec.validationFailureAction=?udit";
/// Fields for which an empty map means the same as none. Elsewhere it may select or allow everything.
const MAY_BE_EMPTY: &str = "annotations data labels limits matchLabels metadata nodeSelector requests \
    resources securityContext spec strategy updateStrategy";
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
    /// The same, each with a wildcard for the values that may be added there.
    defaults: Vec<(String, &'static str)>,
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
        let template =
            String::from_iter(pod_path(kind).unwrap_or_default().iter().flat_map(|key| [key, "."]));
        let in_template_too = |field: &str| [field.to_owned(), format!("{template}{field}")];
        let of_kind = |table: &'static [(&str, &str)]| {
            let rows = table.iter().filter(|(own, _)| ["*", kind].contains(own));
            rows.flat_map(|(_, fields)| fields.split_whitespace())
        };
        let defaults = of_kind(&DEFAULTS).filter_map(|entry| entry.split_once('='));
        let defaults =
            defaults.flat_map(|(field, value)| in_template_too(field).map(|field| (field, value)));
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
        let fields = of_kind(&SET_BY_OTHERS).flat_map(in_template_too);
        let fields = fields.chain(own.flat_map(|it| &it.fields).flat_map(|it| in_template_too(it)));
        let ignored = fields.flat_map(|field| [format!("{field}.*"), field]).chain(signatures);
        Self { cx, ignored: ignored.collect(), defaults: defaults.collect() }
    }

    /// The first few.
    pub fn differences(&self, manifest: Json<'a>) -> Result<Vec<Difference<'a>>, Halt> {
        let mut found = Vec::new();
        self.walk("", manifest, self.cx.object, &mut found)?;
        found.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(found)
    }

    /// Returns whether the two differ, be it only where that is ignored.
    fn walk(
        &self,
        key: &str,
        before: Json<'a>,
        after: Json<'a>,
        found: &mut Vec<Difference<'a>>,
    ) -> Result<bool, Halt> {
        self.cx.budget.charge(16 + key.len())?;
        if found.len() == MAX_DIFFERENCES {
            return Ok(true);
        }
        let below = |part: &dyn std::fmt::Display| {
            if key.is_empty() { part.to_string() } else { format!("{key}.{part}") }
        };
        let mut differs = false;
        let is_difference = match (before, after) {
            (Json::Null, _) if self.is_added_to_pods(key, after) => return Ok(true),
            (Json::Object(_), Json::Object(_) | Json::Null) | (Json::Null, Json::Object(_)) => {
                let [old, new] = [before, after].map(|json| MemberIndex::new(json.members()));
                let added = after.members().iter().filter(|(name, _)| old.get(name).is_none());
                for (name, _) in before.members().iter().chain(added) {
                    let [before, after] =
                        [&old, &new].map(|index| index.get(name).unwrap_or_default());
                    differs |= self.walk(&below(name), before, after, found)?;
                }
                let name = key.rsplit('.').next().unwrap_or_default();
                !differs
                    && (before.is_null() || after.is_null())
                    && MAY_BE_EMPTY.split_whitespace().all(|it| it != name)
            }
            (Json::Array(_), Json::Array(_) | Json::Null) | (Json::Null, Json::Array(_)) => {
                for index in 0..before.items().len().max(after.items().len()) {
                    let [before, after] = [before, after]
                        .map(|json| json.items().get(index).copied().unwrap_or_default());
                    differs |= self.walk(&below(&index), before, after, found)?;
                }
                false
            }
            _ => !is_equivalent(key, before, after),
        };
        if is_difference && !self.is_ignored(key, before, after)? {
            let [before, after] = [before, after].map(|it| self.shown(it));
            found.push(Difference { key: key.to_owned(), values: Values { after, before } });
        }
        Ok(differs || is_difference)
    }

    fn is_ignored(&self, key: &str, before: Json<'_>, after: Json<'_>) -> Result<bool, Halt> {
        self.cx.budget.charge((self.ignored.len() + self.defaults.len()) * key.len())?;
        let is_default = |(field, value): &(String, &str)| {
            wildcard::matches(field, key)
                && wildcard::matches(value, after.to_string().trim_matches('"'))
        };
        Ok(self.ignored.iter().any(|pattern| wildcard::matches(pattern, key))
            || before.is_null() && self.defaults.iter().any(is_default))
    }

    /// Whether `item` is one that the API server's own admission adds to a list of every Pod.
    fn is_added_to_pods(&self, key: &str, item: Json<'_>) -> bool {
        let is_token = item.at("name").text().starts_with("kube-api-access-");
        let is_usual = |source: &Json<'_>| {
            source.get("downwardAPI").is_some()
                || source.get("serviceAccountToken").is_some_and(|it| it.get("audience").is_none())
                || source.at_path(&["configMap", "name"]).text() == "kube-root-ca.crt"
        };
        self.cx.request.kind.name == "Pod"
            && match key.rsplit('.').nth(1) {
                Some("volumes") => {
                    let sources = item.at_path(&["projected", "sources"]).items();
                    is_token && sources.len() == 3 && sources.iter().all(is_usual)
                }
                Some("volumeMounts") => {
                    is_token
                        && item.at("mountPath").text()
                            == "/var/run/secrets/kubernetes.io/serviceaccount"
                }
                Some("tolerations") => ["not-ready", "unreachable"].iter().any(|taint| {
                    item.at("key").text().strip_prefix("node.kubernetes.io/") == Some(taint)
                }),
                _ => false,
            }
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
            let is_item = key.rsplit('.').next().is_some_and(|it| it.parse::<usize>().is_ok());
            is_zero(value) && !is_item && !key.split('.').any(|part| ZERO_MATTERS.contains(&part))
        }
        (Json::String(before), Json::String(after)) if key.ends_with("image") => {
            after.strip_prefix("docker.io/") == Some(before)
                || after.strip_suffix(":latest") == Some(before)
        }
        _ => false,
    }
}
