//! Cuts a policy that is past a limit down to a small document, which still says what it matches.
//!
//! The small parts of a map or a list stay whole, and the large ones share what is left.

use usher_core::compile_budget::member_weight;
use usher_core::json::{Arena, Json, Member};

/// The weight of an outline.
const WEIGHT: usize = 256 << 10;
/// With less than this for each large part, the last parts are left out.
const SMALLEST_SHARE: usize = 16 << 10;
/// No dialect selects requests deeper than this.
const LEVELS: usize = 12;
/// The fields in which a policy selects requests, and those that lead to them.
const SELECTIONS: [&str; 3] = ["match", "matchConstraints", "matchResources"];
const PARENTS: [&str; 3] = ["", "spec", "rules"];

/// What is left of a policy.
pub struct Outline<'a> {
    pub json: Json<'a>,
    /// Whether a rule or a part of what selects requests is missing.
    pub has_cut_selection: bool,
}

#[derive(Clone, Copy)]
struct Place<'a> {
    key: &'a str,
    level: usize,
    is_in_selection: bool,
}

struct Cutter<'a> {
    arena: &'a Arena,
    has_cut_selection: bool,
}

impl<'a> Outline<'a> {
    pub fn new(arena: &'a Arena, document: Json<'a>) -> Self {
        let mut cutter = Cutter { arena, has_cut_selection: false };
        let json =
            cutter.cut(document, WEIGHT, Place { key: "", level: 0, is_in_selection: false });
        Self { json, has_cut_selection: cutter.has_cut_selection }
    }
}

/// The weight to which the large ones among `weights` must be cut for all to fit into `room`.
fn share(mut weights: Vec<usize>, mut room: usize) -> usize {
    weights.sort_unstable();
    for (position, weight) in weights.iter().enumerate() {
        let share = room / (weights.len() - position);
        if *weight > share {
            return share;
        }
        room -= weight;
    }
    usize::MAX
}

impl<'a> Cutter<'a> {
    fn cut(&mut self, value: Json<'a>, room: usize, place: Place<'a>) -> Json<'a> {
        if member_weight(place.key, value, 0) <= room {
            return value;
        }
        self.has_cut_selection |= place.is_in_selection;
        match value {
            Json::Array(items) if place.level < LEVELS => {
                let parts = Vec::from_iter(items.iter().map(|item| ("", *item)));
                // An item may weigh more in its list than alone.
                let per_item = member_weight(place.key, Json::Array(&[Json::Null]), 0);
                let most = parts.len().min(room / per_item.max(1));
                self.has_cut_selection |= most < parts.len() && place.key == "rules";
                let kept = self
                    .cut_parts(parts.split_at(most).0, room, place)
                    .into_iter()
                    .map(|(_, item)| item);
                Json::Array(self.arena.alloc_slice_fill_iter(kept))
            }
            Json::Object(members) if place.level < LEVELS => {
                Json::object(self.arena, &self.cut_parts(members, room, place))
            }
            _ => Json::Null,
        }
    }

    /// An item of a list has an empty key.
    fn cut_parts(
        &mut self,
        parts: &[Member<'a>],
        mut room: usize,
        place: Place<'a>,
    ) -> Vec<Member<'a>> {
        let weights =
            Vec::from_iter(parts.iter().map(|(key, value)| member_weight(key, *value, 0)));
        let share = share(weights.clone(), room).max(SMALLEST_SHARE);
        let mut kept = Vec::new();
        for (&(key, value), weight) in parts.iter().zip(weights) {
            let allowed = weight.min(share);
            if allowed > room || member_weight(key, Json::Null, 0) > allowed {
                self.has_cut_selection |=
                    place.level <= PARENTS.len() && PARENTS.contains(&place.key);
                continue;
            }
            room -= allowed;
            let is_in_selection = place.is_in_selection || SELECTIONS.contains(&key);
            let below = Place { key, level: place.level + 1, is_in_selection };
            kept.push((key, self.cut(value, allowed, below)));
        }
        kept
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use usher_core::compile_budget::weight;

    use super::*;

    #[test]
    fn an_outline_is_small_and_keeps_the_selection_or_says_that_it_has_not() {
        let matching = json!({"any": [{"resources": {"kinds": ["Pod"]}}]});
        let rule = |pattern| json!({"match": matching, "validate": {"pattern": pattern}});
        for (rules, has_cut_selection) in [
            (json!([rule(json!("a|".repeat(700_000)))]), false),
            (json!([rule(json!(vec![0; 100_000])), rule(json!({"k".repeat(500_000): 1}))]), false),
            (json!(vec![rule(json!(1)); 5000]), true),
            (json!([rule(json!(1)), {"match": {"resources": {"kinds": vec!["A"; 9000]}}}]), true),
        ] {
            let arena = Arena::new();
            let outline =
                Outline::new(&arena, Json::of(&arena, &json!({"spec": {"rules": rules}})));
            assert!(weight(outline.json) < 2 * WEIGHT);
            assert_eq!(json!(outline.json)["spec"]["rules"][0]["match"], matching);
            assert_eq!(outline.has_cut_selection, has_cut_selection);
        }
    }
}
