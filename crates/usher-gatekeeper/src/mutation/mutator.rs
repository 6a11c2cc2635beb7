//! One Assign, AssignImage, AssignMetadata or ModifySet.

use usher_core::json::Json;
use usher_core::program::{Context, Target};
use usher_core::request::{Operation, Operations};
use usher_core::spec::{Field, Severity};
use usher_expr::schema::{Shape, UnknownField};

use super::change::{Assigned, Change, Fault};
use super::location::{self, Segment};
use crate::apply_to::ApplyTo;
use crate::matching::Matching;

/// A mutator, compiled.
pub struct Mutator {
    /// Absent for an AssignMetadata, which applies to any type.
    pub apply_to: Option<ApplyTo>,
    pub matching: Matching,
    path: Vec<Segment>,
    /// The position of a segment, and whether what it leads to must exist or must not.
    tests: Vec<(usize, bool)>,
    change: Change,
}

/// What a mutator takes a value for.
#[derive(PartialEq)]
enum Taken<'m> {
    Map,
    /// With the key of its items.
    List(&'m str),
    Set,
    Text,
}

fn read_path(field: &Field<'_>) -> Vec<Segment> {
    let parsed = location::parse(field.required_string());
    parsed.inspect_err(|cause| field.fail(format!("invalid location: {cause}"))).unwrap_or_default()
}

impl Mutator {
    pub fn compile(kind: &str, spec: &Field<'_>) -> Self {
        spec.only(&["applyTo", "location", "match", "parameters"]);
        let path = read_path(&spec.get("location"));
        let mut tests = Vec::new();
        for test in spec.get("parameters").get("pathTests").items() {
            let sub_path = read_path(&test.only(&["condition", "subPath"]).get("subPath"));
            if !path.starts_with(&sub_path) {
                test.get("subPath").fail("it must be a prefix of the location");
            }
            test.get("condition").required_string();
            let must_exist =
                test.get("condition").one_of(&[("MustExist", true), ("MustNotExist", false)])
                    == Some(true);
            if must_exist && tests.iter().any(|(_, earlier): &(usize, bool)| !earlier) {
                test.fail("MustExist cannot follow MustNotExist");
            }
            tests.push((sub_path.len().saturating_sub(1), must_exist));
        }
        let mutator = Self {
            apply_to: (kind != "AssignMetadata").then(|| ApplyTo::read(&spec.get("applyTo"))),
            matching: Matching::read(&spec.get("match")),
            path,
            tests,
            change: Change::read(kind, &spec.get("parameters")),
        };
        mutator.misplacement().into_iter().for_each(|message| spec.get("location").fail(message));
        let entries = spec.json.at("applyTo").items();
        if mutator.changes_spec_of_running_pods()
            && entries.iter().all(|it| it.at("operations").is_null())
        {
            let advice = "it also runs on each UPDATE of a Pod, most of whose spec cannot change; set operations: [CREATE]";
            spec.get("applyTo").report(Severity::Warning, advice);
        }
        mutator
    }

    /// The first key of its location that an `object` of this shape cannot have.
    pub fn unknown_field<'s>(&self, object: Shape<'s>) -> Option<UnknownField> {
        let step = |parent: Shape<'s>, segment: &Segment| match segment {
            Segment::Field(name) => parent.field(name),
            Segment::Items { key, .. } => parent.item().field(key).map(|_| parent.item()),
        };
        self.path.iter().try_fold(object, step).err()
    }

    /// Why its change cannot be made at its location.
    fn misplacement(&self) -> Option<&'static str> {
        let is = |segment: &Segment, names: &[&str]| matches!(segment, Segment::Field(name) if names.contains(&&**name));
        match (&self.change, self.path.as_slice()) {
            (_, []) => None,
            (Change::AssignMetadata(_), [first, second, Segment::Field(_)])
                if is(first, &["metadata"]) && is(second, &["labels", "annotations"]) =>
            {
                None
            }
            (Change::AssignMetadata(_), _) => Some("it must be one label or one annotation"),
            (_, [first, ..]) if is(first, &["metadata"]) => {
                Some("only an AssignMetadata may change metadata")
            }
            (_, [.., Segment::Items { key, .. }, last]) if is(last, &[key]) => {
                Some("the key of an item cannot be changed")
            }
            (
                Change::Assign(Assigned::Value(item)),
                [.., Segment::Items { key, value: Some(value) }],
            ) if item.get().at(key) == value.json() => None,
            (Change::Assign(_), [.., Segment::Items { .. }]) => {
                Some("it must end in one item, and the value must be a map with that item's key")
            }
            (_, [.., Segment::Items { .. }]) => Some("it must end in a field"),
            _ => None,
        }
    }

    pub fn takes_external_data(&self) -> bool {
        matches!(
            self.change,
            Change::Assign(Assigned::External(_)) | Change::AssignMetadata(Assigned::External(_))
        )
    }

    fn changes_spec_of_running_pods(&self) -> bool {
        self.apply_to
            .as_ref()
            .is_some_and(|it| it.admits(["", "v1", "Pod"], Some(Operation::Update)))
            && matches!(self.path.first(), Some(Segment::Field(name)) if &**name == "spec")
            && !matches!(self.path.get(1), Some(Segment::Field(name)) if &**name == "ephemeralContainers")
    }

    pub fn targets(&self) -> Vec<Target> {
        let mut targets = self.apply_to.as_ref().map_or_else(
            || self.matching.targets(Operations::WRITES),
            |it| it.targets(Operations::WRITES),
        );
        // As upstream, a mutator does not undo a resize.
        targets.retain(|it| it.subresource.only() != Some("resize"));
        targets
    }

    /// What it takes the value for that the first `depth` segments lead to. Nothing for any type.
    fn taken(&self, depth: usize) -> Option<Taken<'_>> {
        match (self.path.get(depth), &self.change) {
            (Some(Segment::Field(_)), _) => Some(Taken::Map),
            (Some(Segment::Items { key, .. }), _) => Some(Taken::List(key)),
            (None, Change::Merge(_) | Change::Prune(_)) => Some(Taken::Set),
            (None, Change::AssignImage(_) | Change::Assign(Assigned::External(_))) => {
                Some(Taken::Text)
            }
            (None, _) => None,
        }
    }

    /// Whether the two take one value of one type of object for different types.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let is_same_step = |pair: &(&Segment, &Segment)| match pair {
            (Segment::Items { key: a, .. }, Segment::Items { key: b, .. }) => a == b,
            (a, b) => a == b,
        };
        let shared = self.path.iter().zip(&other.path).take_while(is_same_step).count();
        self.taken(shared).zip(other.taken(shared)).is_some_and(|(a, b)| a != b)
            && self
                .apply_to
                .as_ref()
                .zip(other.apply_to.as_ref())
                .is_some_and(|(a, b)| a.overlaps(b))
    }

    /// Nothing if it changes nothing.
    pub fn apply<'a>(
        &'a self,
        cx: &Context<'a>,
        object: Json<'a>,
    ) -> Result<Option<Json<'a>>, Fault> {
        self.below(cx, object, 0, object)
    }

    fn may_pass(&self, depth: usize, exists: bool) -> bool {
        !self.tests.contains(&(depth, !exists))
    }

    /// What becomes of `current`, which the first `depth` segments lead to. A null is taken for absent.
    fn below<'a>(
        &'a self,
        cx: &Context<'a>,
        object: Json<'a>,
        depth: usize,
        current: Json<'a>,
    ) -> Result<Option<Json<'a>>, Fault> {
        cx.budget.charge(1 + current.members().len() + current.items().len())?;
        match (self.path.get(depth), current) {
            (None, _) => {
                let new = self.change.apply(cx, object, current)?;
                new.iter().try_for_each(|new| cx.budget.charge_for(*new))?;
                Ok(new.filter(|new| *new != current))
            }
            (Some(Segment::Field(key)), Json::Null | Json::Object(_))
                if self.may_pass(depth, !current.at(key).is_null()) =>
            {
                let map = Json::Object(current.members());
                Ok(self
                    .below(cx, object, depth + 1, current.at(key))?
                    .map(|value| map.with(cx.arena, key, value)))
            }
            (Some(Segment::Field(_)), Json::Null | Json::Object(_)) => Ok(None),
            (Some(Segment::Field(_)), _) => Err(Fault::Expected("a map")),
            (Some(Segment::Items { key, value }), Json::Null | Json::Array(_)) => self.in_items(
                cx,
                object,
                depth,
                current.items().to_vec(),
                (key, value.as_ref().map(|it| it.json())),
            ),
            (Some(Segment::Items { .. }), _) => Err(Fault::Expected("a list")),
        }
    }

    fn in_items<'a>(
        &'a self,
        cx: &Context<'a>,
        object: Json<'a>,
        depth: usize,
        mut items: Vec<Json<'a>>,
        (key, wanted): (&'a str, Option<Json<'a>>),
    ) -> Result<Option<Json<'a>>, Fault> {
        let is_named = |item: &Json<'a>| wanted.is_none_or(|wanted| item.at(key) == wanted);
        let exists = items.iter().any(is_named);
        if !self.may_pass(depth, exists) {
            return Ok(None);
        }
        let is_last = depth + 1 == self.path.len();
        let mut has_changed = false;
        if let Some(wanted) = wanted.filter(|_| !exists) {
            let new = if is_last { Json::Null } else { Json::object(cx.arena, &[(key, wanted)]) };
            let Some(added) = self.below(cx, object, depth + 1, new)? else { return Ok(None) };
            items.push(added);
            return Ok(Some(Json::array(cx.arena, &items)));
        }
        for item in items.iter_mut().filter(|item| is_named(item)).take(if is_last {
            1
        } else {
            usize::MAX
        }) {
            if let Some(changed) = self.below(cx, object, depth + 1, *item)? {
                (*item, has_changed) = (changed, true);
            }
        }
        Ok(has_changed.then(|| Json::array(cx.arena, &items)))
    }
}
