//! All that governs one namespace, merged as Fleet merges it: GitRepoRestrictions before Policies,
//! each by name. Lists are concatenated, so a second Policy widens one; the first default wins.

use std::sync::Arc;

use usher_core::budget::{Budget, Halt};
use usher_core::policy::{Policy, PolicyId};

use super::rules::{Entry, Rule, Rules, Source};
use super::subject::Kind;

/// The rules of all Policies and GitRepoRestrictions in one namespace.
pub struct Merged {
    /// Grouped by rule, and within a rule in merge order.
    entries: Box<[Arc<Entry>]>,
    /// The documents that could not be read, with the cause. Without them no verdict is safe.
    pub broken: Box<[(Arc<PolicyId>, Source, String)]>,
    pub exempt_users: Arc<[String]>,
}

impl Merged {
    /// `members` are ordered by name.
    pub fn new<'p>(
        members: impl Iterator<Item = &'p Policy>,
        exempt_users: &Arc<[String]>,
    ) -> Self {
        let mut entries = Vec::new();
        let mut broken = Vec::new();
        for member in members {
            let Some(rules) = member.body::<Rules>() else { continue };
            entries.extend(rules.entries.iter().cloned());
            broken.extend(
                member.breakage().map(|cause| (Arc::clone(&member.id), rules.source, cause)),
            );
        }
        entries.sort_by_key(|entry| (entry.rule as u8, entry.source as u8));
        Self {
            entries: entries.into(),
            broken: broken.into(),
            exempt_users: Arc::clone(exempt_users),
        }
    }

    /// The entries of `rule` that govern `kind`. A GitRepoRestriction governs GitRepos only.
    pub fn list(&self, kind: Kind, rule: Rule) -> &[Arc<Entry>] {
        let first = if kind == Kind::GitRepo { Source::Restriction } else { Source::Policy };
        let key = |entry: &Entry| (entry.rule as u8, entry.source as u8);
        let start = self.entries.partition_point(|entry| key(entry) < (rule as u8, first as u8));
        let end = self.entries.partition_point(|entry| entry.rule as u8 <= rule as u8);
        self.entries.get(start..end).unwrap_or_default()
    }

    pub fn has_defaults(&self) -> bool {
        [Kind::GitRepo, Kind::HelmOp].into_iter().any(|kind| {
            kind.defaults().iter().any(|default| !self.list(kind, default.rule).is_empty())
        })
    }
}

/// Why `list` refuses `value`, in upstream's words, with the entry to blame. An empty value passes
/// every list, and an empty list passes every value.
pub fn refusal<'l>(
    list: &'l [Arc<Entry>],
    value: &str,
    budget: &Budget<'_>,
) -> Result<Option<(&'l Entry, String)>, Halt> {
    if value.is_empty() {
        return Ok(None);
    }
    // The patterns of each source are a list of their own, and either may accept.
    let mut refused = None;
    for part in list.chunk_by(|a, b| a.pattern.is_none() || a.source == b.source) {
        match refusal_by(part, value, budget)? {
            None => return Ok(None),
            Some(found) => refused = refused.or(Some(found)),
        }
    }
    Ok(refused)
}

fn refusal_by<'l>(
    list: &'l [Arc<Entry>],
    value: &str,
    budget: &Budget<'_>,
) -> Result<Option<(&'l Entry, String)>, Halt> {
    for entry in list {
        budget.charge(1 + entry.text.len() / 8)?;
        if *entry.text == *value {
            return Ok(None);
        }
        match entry.pattern.as_deref() {
            Some(Ok(matcher)) => {
                budget.charge(matcher.cost(value))?;
                if matcher.is_match(value) {
                    return Ok(None);
                }
            }
            // Upstream stops here, even if a later pattern would match.
            Some(Err(message)) => return Ok(Some((entry, message.clone()))),
            None => {}
        }
    }
    let set: Vec<&str> = list.iter().map(|entry| &*entry.text).collect();
    Ok(list
        .first()
        .map(|entry| (&**entry, format!("{value} not in allowed set [{}]", set.join(" ")))))
}
