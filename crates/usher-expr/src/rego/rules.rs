//! The documents that the rules of some modules define: which rules conflict, and which depend on which.

use std::collections::BTreeMap;

use foldhash::HashMap;
use usher_core::budget::Budget;

use super::resolve::Resolved;
use super::tree::{Kind, Module, Path, Role, Shape};
use super::{Checked, mistake};

/// All the rules with one path.
pub struct Document<'a> {
    /// Below `data`.
    pub path: Path<'a>,
    pub shape: Shape,
    line: u32,
    has_default: bool,
}

impl Document<'_> {
    pub fn is_fixed(&self) -> bool {
        self.path.iter().all(Option::is_some)
    }
}

/// The documents of all modules, with an index by package and name.
#[derive(Default)]
pub struct Documents<'a> {
    pub all: Vec<Document<'a>>,
    /// The position in `all` for each rule of each module in turn.
    pub of_rule: Vec<usize>,
    packages: BTreeMap<Path<'a>, HashMap<&'a str, Vec<usize>>>,
}

/// Whether the shorter path could be the start of the longer.
fn overlap(a: &[Option<&str>], b: &[Option<&str>]) -> bool {
    a.iter().zip(b).all(|pair| !matches!(pair, (Some(a), Some(b)) if a != b))
}

impl<'a> Documents<'a> {
    pub fn new(modules: &[Module<'a>], budget: &Budget<'_>) -> Checked<Self> {
        let mut documents = Self::default();
        let mut positions = HashMap::<Path<'a>, usize>::default();
        for (module, rule) in
            modules.iter().flat_map(|module| module.rules.iter().map(move |rule| (module, rule)))
        {
            let package = || module.package.iter().copied().map(Some);
            let keys = rule.keys.iter().map(|key| match key.kind {
                Kind::String(text) | Kind::Number(text) => Some(text),
                _ => None,
            });
            let path: Path<'a> = package().chain([Some(rule.name)]).chain(keys).collect();
            budget.charge(path.iter().map(|key| 1 + key.map_or(0, str::len)).sum())?;
            let position = *positions.entry(path.clone()).or_insert(documents.all.len());
            if position == documents.all.len() {
                let shape = rule.shape;
                let line = rule.line;
                documents.all.push(Document { path, shape, line, has_default: false });
                documents
                    .packages
                    .entry(package().collect())
                    .or_default()
                    .entry(rule.name)
                    .or_default()
                    .push(position);
            }
            documents.of_rule.push(position);
            let Some(document) = documents.all.get_mut(position) else { continue };
            let is_default = rule.role == Role::Default;
            let conflict = match std::mem::replace(&mut document.has_default, is_default) {
                true if is_default => "multiple default rules",
                _ if document.shape != rule.shape => "conflicting rules",
                had_default => {
                    document.has_default |= had_default;
                    continue;
                }
            };
            let message = format!("{conflict} {} found", documents.title(position));
            return mistake(rule.line, "type", message);
        }
        // Up to their first variable key, a set and any other rule may not share a path.
        let mut is_set = HashMap::<Vec<&str>, bool>::default();
        for (position, document) in documents.all.iter().enumerate() {
            let fixed = document.path.iter().map_while(|key| *key);
            let own = document.shape == Shape::Set;
            if *is_set.entry(fixed.collect()).or_insert(own) != own {
                let message = format!("conflicting rules {} found", documents.title(position));
                return mistake(document.line, "type", message);
            }
        }
        // A rule may not define a part of what another defines whole.
        for (position, document) in documents.all.iter().enumerate() {
            let fixed = document.path.iter().map_while(|key| *key).map(str::len);
            let (count, bytes) = fixed.fold((0, 0), |(count, all), one| (count + 1, all + one));
            budget.charge(count * (count + bytes))?;
            for length in (1..=count).filter(|length| *length < document.path.len()) {
                if let Some(whole) = document.path.get(..length).and_then(|it| positions.get(it))
                    && (document.is_fixed()
                        || documents.all.get(*whole).is_some_and(|it| it.shape != Shape::Set))
                {
                    let whole = documents.title(*whole);
                    let part = documents.title(position);
                    return mistake(
                        document.line,
                        "type",
                        format!("rule {whole} conflicts with {part}"),
                    );
                }
            }
        }
        Ok(documents)
    }

    /// The names that the rules of a package start with.
    pub fn names_in(&self, package: &[&'a str]) -> impl Iterator<Item = &'a str> {
        let names = self.packages.get(&Vec::from_iter(package.iter().copied().map(Some)));
        names.into_iter().flat_map(HashMap::keys).copied()
    }

    pub fn title(&self, position: usize) -> String {
        let path = self.all.get(position).into_iter().flat_map(|document| &document.path);
        ["data"].into_iter().chain(path.map(|key| key.unwrap_or("_"))).collect::<Vec<_>>().join(".")
    }

    /// The documents that a path below `data` may read, in whole or in part.
    pub fn reached_by(&self, path: &[Option<&str>], budget: &Budget<'_>) -> Checked<Vec<usize>> {
        let mut found = Vec::new();
        for (package, by_name) in self.packages.iter().filter(|(package, _)| overlap(package, path))
        {
            match path.get(package.len()) {
                Some(Some(name)) => found.extend(by_name.get(name).into_iter().flatten()),
                _ => found.extend(by_name.values().flatten()),
            }
        }
        budget.charge((self.packages.len() + found.len()) * (8 + path.len()))?;
        found.retain(|at: &usize| self.all.get(*at).is_some_and(|one| overlap(&one.path, path)));
        found.sort_unstable();
        Ok(found)
    }

    /// The positions of the rules, each after those that it reads. A cycle is a mistake.
    pub fn order(&self, rules: &[Resolved<'a>], budget: &Budget<'_>) -> Checked<Vec<usize>> {
        let mut reads = HashMap::<usize, Vec<usize>>::default();
        for rule in rules {
            budget.charge(rule.reads.len())?;
            reads.entry(rule.document).or_default().extend(&rule.reads);
        }
        // A document has no rank while the walk is inside it.
        let mut ranks = HashMap::<usize, Option<usize>>::default();
        let mut trail = Vec::new();
        let mut finished = 0;
        let mut starts = 0..self.all.len();
        loop {
            let next = match trail.last() {
                Some(current) => reads.get_mut(current).and_then(Vec::pop),
                None => starts.next(),
            };
            match next.map(|next| (next, ranks.get(&next))) {
                Some((_, Some(Some(_)))) => {}
                Some((next, Some(None))) => return self.cycle(&trail, next),
                Some((next, None)) => {
                    ranks.insert(next, None);
                    trail.push(next);
                }
                None => {
                    let Some(done) = trail.pop() else { break };
                    ranks.insert(done, Some(finished));
                    finished += 1;
                }
            }
        }
        let mut order: Vec<usize> = (0..rules.len()).collect();
        order.sort_by_key(|rule| self.of_rule.get(*rule).and_then(|document| ranks.get(document)));
        Ok(order)
    }

    fn cycle<T>(&self, trail: &[usize], start: usize) -> Checked<T> {
        let members = trail.iter().skip_while(|member| **member != start).chain([&start]);
        let titles: Vec<String> = members.take(20).map(|member| self.title(*member)).collect();
        let message = format!("rule {} is recursive: {}", self.title(start), titles.join(" -> "));
        mistake(self.all.get(start).map_or(0, |document| document.line), "recursion", message)
    }
}
