//! The families of policies that are compared. A new one is a generator, an upstream and a line here.

use serde_json::Value;

use crate::generate::{Random, cel, kyverno, requests};
use crate::suite::Suite;
use crate::upstream::Upstream;

/// How to make the suites of one family of policies, and who defines their verdicts.
pub struct Dialect {
    pub name: &'static str,
    pub upstream: Upstream,
    /// The API group of its policies.
    group: &'static str,
    /// Its share of the seeds.
    weight: usize,
    /// The documents of a policy for objects of a kind.
    documents: fn(&mut Random, &str) -> Vec<Value>,
    kinds: &'static [&'static str],
    /// Suites that change or deny their request, and so show that upstream has loaded all before them.
    pub markers: fn() -> Vec<Vec<Value>>,
}

pub static DIALECTS: [Dialect; 3] = [
    Dialect {
        name: "kyverno",
        upstream: Upstream::Kyverno,
        group: "kyverno.io",
        weight: 15,
        documents: kyverno::documents,
        kinds: &["Pod", "Pod", "Pod", "Widget", "Widget", "ConfigMap", "Deployment"],
        markers: kyverno::markers,
    },
    Dialect {
        name: "kyverno-cel",
        upstream: Upstream::Kyverno,
        group: "policies.kyverno.io",
        weight: 3,
        documents: cel::kyverno_documents,
        kinds: &["Pod", "Pod", "Pod", "ConfigMap", "Deployment"],
        markers: cel::kyverno_markers,
    },
    Dialect {
        name: "native",
        upstream: Upstream::ApiServer,
        group: "admissionregistration.k8s.io",
        weight: 2,
        documents: cel::native_documents,
        kinds: &["Pod", "Pod", "ConfigMap", "Deployment"],
        markers: cel::native_markers,
    },
];

/// The dialects that `names` lists, or all.
pub fn select(names: Option<&str>) -> Result<Vec<&'static Dialect>, String> {
    let Some(names) = names else { return Ok(DIALECTS.iter().collect()) };
    let find = |name| {
        let found = DIALECTS.iter().find(|dialect| dialect.name == name);
        found.ok_or_else(|| format!("DIALECTS: there is no dialect {name}"))
    };
    names.split_whitespace().map(find).collect()
}

/// The dialect that a document belongs to.
pub fn of(document: &Value) -> Option<&'static Dialect> {
    let (group, _) = document["apiVersion"].as_str()?.split_once('/')?;
    DIALECTS.iter().find(|dialect| dialect.group == group)
}

/// The suite of a seed, unless its dialect is not `selected`. No setting changes what a seed gives.
pub fn generate(selected: &[&'static Dialect], seed: u64) -> Option<Suite> {
    let random = &mut Random::new(seed);
    let shares = DIALECTS.iter().flat_map(|dialect| std::iter::repeat_n(dialect, dialect.weight));
    let dialect = random.pick(&Vec::from_iter(shares));
    selected.iter().find(|it| it.name == dialect.name)?;
    let kind = random.pick(dialect.kinds);
    Some(Suite {
        name: format!("{}-{seed}", dialect.name),
        dialect,
        documents: (dialect.documents)(random, kind),
        requests: requests(random, kind, dialect.upstream),
    })
}
