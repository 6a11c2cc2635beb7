//! The `applyTo` of a mutator or of an ExpansionTemplate.

use usher_core::json::Json;
use usher_core::kinds::split_api_version;
use usher_core::program::Target;
use usher_core::request::{Operation, Operations};
use usher_core::spec::Field;

use crate::matching::subresources;

/// A group, a version and a kind.
pub type TypeName<'a> = [&'a str; 3];

/// Exact types, each with its operations.
pub struct ApplyTo(Vec<([Box<str>; 3], Operations)>);

pub fn type_of(object: Json<'_>) -> TypeName<'_> {
    let (group, version) = split_api_version(object.at("apiVersion").text());
    [group, version, object.at("kind").text()]
}

impl ApplyTo {
    pub fn read(field: &Field<'_>) -> Self {
        let mut all = Vec::new();
        for entry in field.items() {
            entry.only(&["groups", "kinds", "operations", "versions"]);
            let words = [Operation::Create, Operation::Update].map(|it| (it.as_str(), it));
            let operations = match entry.get("operations") {
                any if any.strings().iter().all(|it| *it == "*") => Operations::ALL,
                listed => listed.items().iter().filter_map(|it| it.one_of(&words)).collect(),
            };
            let [groups, versions, kinds] = ["groups", "versions", "kinds"].map(|key| {
                let names = entry.get(key).owned_strings();
                if names.is_empty() {
                    entry.get(key).fail("a value is required");
                }
                names
            });
            for (group, version) in
                groups.iter().flat_map(|group| versions.iter().map(move |version| (group, version)))
            {
                all.extend(
                    kinds.iter().map(|kind| ([group, version, kind].map(Clone::clone), operations)),
                );
            }
        }
        if field.items().is_empty() {
            field.fail("a value is required");
        }
        Self(all)
    }

    fn entries(&self) -> impl Iterator<Item = (TypeName<'_>, Operations)> {
        self.0.iter().map(|(names, operations)| (names.each_ref().map(|name| &**name), *operations))
    }

    /// An object without an operation has been generated, and must be admitted for both.
    pub fn admits(&self, of_type: TypeName<'_>, operation: Option<Operation>) -> bool {
        let needed = operation.map_or([Operation::Create, Operation::Update], |it| [it; 2]);
        self.entries().any(|(own, operations)| {
            own == of_type && needed.iter().all(|it| operations.contains(*it))
        })
    }

    /// Whether one write can be admitted by both.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.entries().any(|(of_type, operations)| {
            let mut shared = [Operation::Create, Operation::Update]
                .into_iter()
                .filter(|it| operations.contains(*it));
            shared.any(|it| other.admits(of_type, Some(it)))
        })
    }

    pub fn targets(&self, among: Operations) -> Vec<Target> {
        let mut targets = Vec::new();
        for ([group, _, kind], own) in self.entries() {
            let operations = among.filter(|it| own.contains(it));
            targets.push(Target { operations, ..Target::writes(group, kind) });
            targets.extend(subresources(operations, |own_group, own_kind| {
                (own_group, own_kind) == (group, kind)
            }));
        }
        targets
    }
}
