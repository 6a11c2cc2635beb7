//! The violations of one constraint among the objects of one resource. All are counted, and only those that
//! a status may come to list are kept.

use std::collections::BTreeMap;

use foldhash::HashMap;
use usher_core::outcome::Action;

/// How many violations a status lists.
pub const LISTED: usize = 20;
/// The objects whose violations are kept, so that most deletions need no new list.
const KEPT: usize = 10 * LISTED;

/// The namespace and the name of an object.
pub type Place = (Box<str>, Box<str>);

/// One violation of an object.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation {
    pub message: Box<str>,
    pub action: Action,
}

/// Those of one constraint.
#[derive(Default)]
pub struct Violations {
    /// By the digest of the place of each object that has any.
    counts: HashMap<u64, usize>,
    first: BTreeMap<Place, Vec<Violation>>,
    /// Once one object has been dropped from `first`, none from there on is kept.
    dropped_from: Option<Place>,
}

impl Violations {
    /// Takes `found` for all that the object has. Returns whether that may have changed anything.
    pub fn set(&mut self, (place, digest): (&Place, u64), mut found: Vec<Violation>) -> bool {
        if found.is_empty() {
            return self
                .counts
                .remove(&digest)
                .inspect(|_| drop(self.first.remove(place)))
                .is_some();
        }
        self.counts.insert(digest, found.len());
        if self.dropped_from.as_ref().is_none_or(|end| place < end) {
            found.sort();
            found.truncate(LISTED);
            self.first.insert(place.clone(), found);
            if self.first.len() > KEPT {
                self.dropped_from = self.first.pop_last().map(|(place, _)| place);
            }
        }
        true
    }

    pub fn total(&self) -> usize {
        self.counts.values().sum()
    }

    /// In order.
    pub fn first(&self) -> impl Iterator<Item = (&Place, &Violation)> {
        self.first
            .iter()
            .flat_map(|(place, all)| all.iter().map(move |it| (place, it)))
            .take(LISTED)
    }

    /// Whether so many objects have gone that a status would list some which are not kept.
    pub fn lacks_some(&self) -> bool {
        self.first.len() < self.counts.len() && self.first().count() < LISTED
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_are_counted_and_the_first_are_listed_until_too_many_have_gone() {
        let mut all = Violations::default();
        let set = |all: &mut Violations, number: u64, count: usize| {
            let violation = Violation { message: "m".into(), action: Action::Deny };
            all.set((&("".into(), format!("{number:04}").into()), number), vec![violation; count]);
        };
        let names = |all: &Violations| {
            Vec::from_iter(all.first().map(|((_, name), _)| name.parse::<u64>().unwrap()))
        };
        (0..1000).rev().for_each(|number| set(&mut all, number, 2));
        assert_eq!((all.total(), names(&all)), (2000, Vec::from_iter((0..20).map(|it| it / 2))));

        (0..190).for_each(|number| set(&mut all, number, 0));
        set(&mut all, 999, 1);
        assert_eq!((all.total(), names(&all).last(), all.lacks_some()), (1619, Some(&199), false));
        set(&mut all, 190, 0);
        assert!(all.lacks_some());
    }
}
