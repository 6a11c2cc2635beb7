//! What a preview has seen so far, and the warnings that say so.
//!
//! They hold counts and the names of objects, and never a policy's message, which may hold anything.

use std::collections::{BTreeMap, BTreeSet};

use usher_core::discovery::Served;
use usher_core::json::Json;
use usher_core::program::Phase;
use usher_core::text::{one_line, qualified, shorten, with_commas};

use super::plan::Plan;

/// Of objects, of kinds and of causes, this many are named.
const NAMED: usize = 3;
const MAX_WARNING_BYTES: usize = 1024;

/// What a policy would do to an object.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Deny,
    DenyIfEnforced,
    Change,
    ChangeIfEnforced,
    Delete,
    Error,
}

/// What some programs do to one object.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Effects(u8);

impl Effects {
    pub fn add(&mut self, effect: Effect) {
        self.0 |= 1 << effect as u8;
    }

    /// What is enforced goes for what is only audited.
    fn have(self, effect: Effect) -> bool {
        self.0 & 1 << effect as u8 != 0
            && match effect {
                Effect::DenyIfEnforced => !self.have(Effect::Deny),
                Effect::ChangeIfEnforced => !self.have(Effect::Change),
                _ => true,
            }
    }
}

/// What one warning says of some objects, in the order of the warnings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Statement {
    Has(Effect),
    /// Those that the policy no longer denies, changes or deletes.
    NoLonger(Phase),
    Exempts,
    Unexempts,
}

impl Statement {
    /// The words before and after the objects.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Has(Effect::Deny) => ("would deny", ""),
            Self::Has(Effect::DenyIfEnforced) => ("would deny", " if enforced"),
            Self::Has(Effect::Change) => ("would change", ""),
            Self::Has(Effect::ChangeIfEnforced) => ("would change", " if enforced"),
            Self::Has(Effect::Delete) => ("would delete", ""),
            Self::NoLonger(Phase::Cleanup) => ("would no longer delete", ""),
            Self::Has(Effect::Error) => ("would end in an error for", ""),
            Self::NoLonger(Phase::Mutate) => ("would no longer change", ""),
            Self::NoLonger(_) => ("would no longer deny", ""),
            Self::Exempts => ("would newly exempt", ""),
            Self::Unexempts => ("would no longer exempt", ""),
        }
    }
}

#[derive(Default)]
struct Objects {
    /// By the position of the kind.
    counts: BTreeMap<usize, u64>,
    /// Those that the statement holds for already.
    already: u64,
    namespaces: BTreeSet<String>,
    /// Each with the position of its kind.
    examples: Vec<(usize, String)>,
}

struct Kind {
    served: Served,
    seen: u64,
}

/// Counts the effects on the objects seen so far, and words them as warnings.
#[derive(Default)]
pub struct Tally {
    /// What the policy would do to none of the objects, if there is no statement.
    verb: &'static str,
    is_exception: bool,
    kinds: Vec<Kind>,
    statements: BTreeMap<Statement, Objects>,
    /// The resources of which the author may not list all, and those that usher has failed to.
    hidden: Vec<String>,
    forbidden: Vec<String>,
    unlisted: Vec<String>,
    /// By cause.
    left_out: BTreeMap<String, u64>,
    /// Of the resource that is being listed, by the API server's estimate.
    left: Option<(String, u64)>,
    /// Absent until the walk has ended. Then why it has failed, if it has.
    ended: Option<Option<String>>,
}

impl Tally {
    pub fn begin(&mut self, plan: &Plan) {
        let has = |phase| plan.after.programs().iter().any(|it| it.class.phase == phase);
        self.is_exception = plan.is_exception;
        self.verb = match Phase::ALL.map(has) {
            _ if plan.is_exception => "would newly exempt",
            _ if has(Phase::Cleanup) => "would delete",
            [true, true] => "would deny or change",
            [true, false] => "would change",
            [false, _] => "would deny",
        };
    }

    pub fn end(&mut self, failure: Option<String>) {
        self.ended = Some(failure);
    }

    pub fn expect(&mut self, served: &Served, left: u64) {
        self.left = (left > 0).then(|| (noun(served, left), left));
    }

    /// Records an API group whose resources discovery could not list.
    pub fn miss_group(&mut self, group: &str) {
        self.unlisted.push(format!("*.{group}"));
    }

    pub fn hide(&mut self, served: &Served) {
        let name = served.to_string();
        if self.hidden.last() != Some(&name) {
            self.hidden.push(name);
        }
    }

    pub fn miss(&mut self, served: &Served, is_forbidden: bool) {
        if is_forbidden { &mut self.forbidden } else { &mut self.unlisted }
            .push(served.to_string());
    }

    pub fn leave_out(&mut self, cause: String) {
        if self.left_out.len() < NAMED || self.left_out.contains_key(&cause) {
            *self.left_out.entry(cause).or_default() += 1;
        } else if let Some(mut last) = self.left_out.last_entry() {
            *last.get_mut() += 1;
        }
    }

    /// The objects of one resource come in a row.
    pub fn add(&mut self, served: &Served, object: Json<'_>, before: Effects, after: Effects) {
        match self.kinds.last_mut().filter(|kind| kind.served == *served) {
            Some(kind) => kind.seen += 1,
            None => self.kinds.push(Kind { served: served.clone(), seen: 1 }),
        }
        if self.is_exception {
            let lifts = |from: Effects, to: Effects| from.0 & !to.0 != 0 && !to.have(Effect::Error);
            let statements = [
                (Statement::Exempts, lifts(before, after)),
                (Statement::Unexempts, lifts(after, before)),
            ];
            for (statement, _) in statements.into_iter().filter(|(_, holds)| *holds) {
                self.count(statement, object, false);
            }
            if after.have(Effect::Error) && !before.have(Effect::Error) {
                self.count(Statement::Has(Effect::Error), object, false);
            }
            return;
        }
        use Effect::{Change, ChangeIfEnforced, Delete, Deny, DenyIfEnforced, Error};
        for effect in [Deny, DenyIfEnforced, Change, ChangeIfEnforced, Delete, Error] {
            if after.have(effect) {
                self.count(Statement::Has(effect), object, before.have(effect));
            }
        }
        for (effect, phase) in
            [(Deny, Phase::Validate), (Change, Phase::Mutate), (Delete, Phase::Cleanup)]
        {
            if before.have(effect) && !after.have(effect) && !after.have(Error) {
                self.count(Statement::NoLonger(phase), object, false);
            }
        }
    }

    fn count(&mut self, statement: Statement, object: Json<'_>, already: bool) {
        let objects = self.statements.entry(statement).or_default();
        let kind = self.kinds.len() - 1;
        let [namespace, name] =
            ["namespace", "name"].map(|key| object.at("metadata").at(key).text());
        *objects.counts.entry(kind).or_default() += 1;
        objects.already += u64::from(already);
        if !namespace.is_empty() && !objects.namespaces.contains(namespace) {
            objects.namespaces.insert(namespace.to_owned());
        }
        // What the write changes is worth more than what it leaves as it is.
        let new_count = objects.counts.values().sum::<u64>() - objects.already;
        if !already && new_count == 1 {
            objects.examples.clear();
        }
        if objects.examples.len() < NAMED && (!already || new_count == 0) {
            objects.examples.push((kind, qualified(namespace, name).to_string()));
        }
    }

    pub fn is_whole(&self) -> bool {
        self.gaps().is_empty()
    }

    pub fn warnings(&self, subject: &str) -> Vec<String> {
        let mut said = Vec::from_iter(
            self.statements.iter().map(|(statement, it)| self.describe(*statement, it)),
        );
        if said.is_empty() && !self.kinds.is_empty() {
            let counts = self.kinds.iter().enumerate().map(|(position, kind)| {
                let existing = if position == 0 { " existing" } else { "" };
                format!("{}{existing} {}", with_commas(kind.seen), noun(&kind.served, kind.seen))
            });
            said.push(format!("{} none of {}", self.verb, list(counts, "kinds")));
        }
        let gaps = self.gaps().join("; ");
        if !gaps.is_empty() {
            let how =
                if said.is_empty() { "was not previewed" } else { "was previewed only in part" };
            said.push(format!("{how}: {gaps}"));
        }
        let line =
            |text| shorten(&one_line(&format!("{subject} {text}")), MAX_WARNING_BYTES).into_owned();
        said.into_iter().map(line).collect()
    }

    fn describe(&self, statement: Statement, objects: &Objects) -> String {
        let counts =
            objects.counts.iter().filter_map(|(at, count)| Some((self.kinds.get(*at)?, count)));
        let counts = counts.enumerate().map(|(position, (Kind { served, seen }, count))| {
            let existing = if position == 0 { " existing" } else { "" };
            format!(
                "{} of {}{existing} {}",
                with_commas(*count),
                with_commas(*seen),
                noun(served, *seen)
            )
        });
        let (verb, condition) = statement.words();
        let all = objects.counts.values().sum::<u64>();
        let mut text = format!("{verb} {}", list(counts, "kinds"));
        match objects.namespaces.len() as u64 {
            0 => {}
            1 => text += " in 1 namespace",
            count => text += &format!(" in {} namespaces", with_commas(count)),
        }
        text += condition;
        if objects.already > 0 {
            let new_count = if all == objects.already {
                "none".to_owned()
            } else {
                with_commas(all - objects.already)
            };
            text += &format!(" ({new_count} of them newly)");
        }
        let examples = objects.examples.iter().map(|(kind, name)| match self.kinds.get(*kind) {
            Some(kind) if objects.counts.len() > 1 => format!("{} {name}", kind.served.kind),
            _ => name.clone(),
        });
        let lead = if objects.examples.len() as u64 == all { ":" } else { ", such as" };
        format!("{text}{lead} {}", Vec::from_iter(examples).join(", "))
    }

    /// Why some objects are not counted.
    fn gaps(&self) -> Vec<String> {
        let mut gaps = Vec::from_iter(match (&self.ended, &self.left) {
            (Some(failure), _) => failure.clone(),
            (None, None) => Some("time ran out".to_owned()),
            (None, Some((noun, left))) => {
                Some(format!("time ran out with about {} {noun} to go", with_commas(*left)))
            }
        });
        for (words, resources) in [
            ("you may not list all", &self.hidden),
            ("usher may not list", &self.forbidden),
            ("usher failed to list", &self.unlisted),
        ] {
            let named = list(resources.iter().cloned(), "resources");
            gaps.extend((!resources.is_empty()).then(|| format!("{words} {named}")));
        }
        let left_out = self.left_out.values().sum::<u64>();
        if left_out > 0 {
            let objects = if left_out == 1 { "object needs" } else { "objects need" };
            let causes = Vec::from_iter(self.left_out.keys().map(String::as_str)).join(", and ");
            gaps.push(format!("{} {objects} a lookup, and {causes}", with_commas(left_out)));
        }
        gaps
    }
}

/// `a, b, c and 2 more kinds`.
fn list(items: impl Iterator<Item = String>, others: &str) -> String {
    let mut items = Vec::from_iter(items);
    if items.len() > NAMED + 1 {
        let more = items.split_off(NAMED).len();
        items.push(format!("{more} more {others}"));
    }
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// The kind, or the plural of the resource with the capitals of the kind.
fn noun(served: &Served, count: u64) -> String {
    if count == 1 {
        return served.kind.clone();
    }
    let mut kind = served.kind.chars();
    let cased =
        |letter: char| kind.next().filter(|it| it.eq_ignore_ascii_case(&letter)).unwrap_or(letter);
    served.plural.chars().map(cased).collect()
}

#[cfg(test)]
mod tests {
    use usher_core::json::Arena;
    use usher_core::kinds::{Scope, plural};
    use usher_core::testing::yaml;

    use super::*;

    fn served(kind: &str) -> Served {
        let (group, version, singular, subresources) = Default::default();
        let plural = plural(kind);
        let kind = kind.to_owned();
        let scope = Scope::Namespaced;
        Served { group, version, plural, singular, kind, scope, is_watchable: true, subresources }
    }

    #[test]
    fn a_tally_that_has_not_ended_says_how_far_it_came() {
        let arena = Arena::new();
        let mut tally = Tally::default();
        assert_eq!(tally.warnings("P"), ["P was not previewed: time ran out"]);

        let mut denied = Effects::default();
        denied.add(Effect::Deny);
        for (kind, count) in [("Pod", 1230), ("NetworkPolicy", 2)] {
            for index in 0..count {
                let object = format!("{{metadata: {{namespace: n{}, name: o{index}}}}}", index % 3);
                let effects = |below| if index < below { denied } else { Effects::default() };
                tally.add(&served(kind), yaml(&arena, &object), effects(12), effects(14));
            }
        }
        tally.expect(&served("NetworkPolicy"), 1_000_050);
        assert_eq!(
            tally.warnings("P"),
            [
                "P would deny 14 of 1,230 existing Pods and 2 of 2 NetworkPolicies in 3 namespaces \
                 (2 of them newly), such as Pod n0/o12, Pod n1/o13",
                "P was previewed only in part: time ran out with about 1,000,050 NetworkPolicies to go",
            ]
        );
    }
}
