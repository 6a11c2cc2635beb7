//! The violations that a Git revision has already, for `usher apply --baseline`.
//!
//! A policy in CEL reports only its first failure, which may hide a new one. So it is also run without its first
//! validations, and on the object without the item that has failed.

use foldhash::HashMap;
use serde_json::{Value, json};
use usher_core::json::{Arena, Json};
use usher_core::kinds::split_api_version;
use usher_core::manifest::Document;

use super::resource::Resource;
use crate::cli::grading::RuleResult;
use crate::cli::simulation::Policies;

/// Of one object, so many failing items are found for each rule.
const MAX_ITEMS: usize = 64;

/// Admits one manifest.
pub type Admit<'f> = dyn Fn(&Document<'_>) -> anyhow::Result<Resource> + 'f;

/// How often each cause occurs. Its text has no indexes, since an item may move.
type Causes = HashMap<String, usize>;

/// What some policies find in some manifests, by object and rule.
#[derive(Default)]
pub struct Violations(HashMap<[String; 2], Causes>);

fn key(resource: &Resource, result: &RuleResult) -> [String; 2] {
    let RuleResult { policy, rule, result, action, .. } = result;
    [
        format!("{} {}", split_api_version(&resource.api_version).0, resource.title),
        format!("{} {policy}/{rule} {result} {action}", policy.kind),
    ]
}

fn without_indexes(text: &str) -> String {
    let is_index = |piece: &&str| {
        piece.len() > 1
            && piece.ends_with([']', '/'])
            && piece.trim_end_matches([']', '/']).bytes().all(|it| it.is_ascii_digit())
    };
    text.split_inclusive(['[', ']', '/'])
        .map(|piece| {
            if is_index(&piece) {
                piece.trim_start_matches(|c: char| c.is_ascii_digit())
            } else {
                piece
            }
        })
        .collect()
}

/// The path in a finding such as `at spec.containers[1] (web)`.
fn item_path(result: &RuleResult) -> Option<&str> {
    result.findings.first()?.strip_prefix("at ")?.split(' ').next()
}

fn causes(result: &RuleResult) -> Vec<String> {
    match item_path(result) {
        Some(_) => result.findings.iter().map(|it| format!("{it}: {}", result.message)).collect(),
        None if result.findings.is_empty() => vec![result.message.clone()],
        // The message names only the first of several findings.
        None => result.findings.clone(),
    }
}

fn remove_item(object: &mut Value, path: &str) -> Option<Value> {
    let (list, rest) = path.rsplit_once('[')?;
    let index = rest.split_once(']')?.0.parse::<usize>().ok()?;
    let items = object
        .pointer_mut(&format!("/{}", list.replace(']', "").replace(['.', '['], "/")))?
        .as_array_mut()?;
    (index < items.len()).then(|| items.remove(index))
}

fn without_first_validation<'a>(arena: &'a Arena, parent: Json<'a>, path: &[&'a str]) -> Json<'a> {
    match parent.at_path(path).items() {
        [_, rest @ ..] if !rest.is_empty() => parent.with_path(arena, path, Json::Array(rest)),
        _ => parent,
    }
}

/// The same policies without the first validation of each that has several. Nothing if none has.
pub fn with_later_validations<'a>(
    arena: &'a Arena,
    policies: &Policies<'a>,
) -> Option<Policies<'a>> {
    let later = |policy: Json<'a>| {
        let rules = policy.at_path(&["spec", "rules"]).items().iter();
        let rules =
            Vec::from_iter(rules.map(|it| {
                without_first_validation(arena, *it, &["validate", "cel", "expressions"])
            }));
        if rules.is_empty() {
            without_first_validation(arena, policy, &["spec", "validations"])
        } else {
            policy.with_path(arena, &["spec", "rules"], Json::array(arena, &rules))
        }
    };
    policies.sources.iter().any(|it| later(it.json) != it.json).then(|| {
        let mut shortened = Policies { sources: Vec::new(), others: policies.others.clone() };
        policies.sources.iter().for_each(|it| shortened.add(Document::unplaced(later(it.json))));
        shortened
    })
}

impl Violations {
    /// Adds those of `manifest`, and tells whether it has any.
    pub fn add(&mut self, manifest: &Document<'_>, admit: &Admit<'_>) -> anyhow::Result<bool> {
        let resource = admit(manifest)?;
        for result in resource.results.iter().filter(|it| it.is_violation()) {
            let own = key(&resource, result);
            let mut found = causes(result);
            let mut object = json!(manifest.json);
            let mut path = item_path(result).map(str::to_owned);
            while found.len() < MAX_ITEMS
                && path.take().and_then(|it| remove_item(&mut object, &it)).is_some()
            {
                let arena = Arena::new();
                let rest = admit(&Document::unplaced(Json::view(&arena, &object)))?;
                if let Some(next) =
                    rest.results.iter().find(|it| key(&rest, it) == own && item_path(it).is_some())
                {
                    found.extend(causes(next));
                    path = item_path(next).map(str::to_owned);
                }
            }
            let found = Vec::from_iter(found.iter().map(|it| without_indexes(it)));
            let known = self.0.entry(own).or_default();
            for cause in &found {
                let count = known.entry(cause.clone()).or_default();
                *count = found.iter().filter(|it| *it == cause).count().max(*count);
            }
        }
        Ok(resource.results.iter().any(RuleResult::is_violation))
    }

    /// Marks the results of `resource` that have nothing beyond `baseline`, and gives the others their hidden causes.
    pub fn mark(&self, resource: &mut Resource, baseline: &Self) {
        let keys = Vec::from_iter(resource.results.iter().map(|it| key(resource, it)));
        for (result, key) in resource.results.iter_mut().zip(keys) {
            let Some(own) = self.0.get(&key) else { continue };
            let old = baseline.0.get(&key);
            let mut new = Vec::from_iter(
                own.iter()
                    .filter(|(cause, count)| old.and_then(|it| it.get(*cause)) < Some(count))
                    .map(|(cause, _)| cause),
            );
            result.in_baseline = new.is_empty();
            let shown = Vec::from_iter(causes(result).iter().map(|it| without_indexes(it)));
            new.retain(|it| old.is_some() && !shown.contains(it));
            new.sort();
            for cause in new {
                result.findings.push(format!("new: {cause}"));
                resource
                    .message
                    .iter_mut()
                    .filter(|_| result.action == "deny")
                    .for_each(|it| *it += &format!("\nnew: {}: {cause}", result.policy));
            }
        }
    }
}
