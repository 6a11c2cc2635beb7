//! The `mutate` block of a rule, as mutations.

use serde_json::{Value as Json, json};
use usher_core::json::Json as Document;
use usher_core::kinds::split_api_version;
use usher_expr::merge_keys::Position;
use usher_expr::selector::Selector;
use usher_expr::wildcard::has_wildcard;

use super::cel::{Cel, EMPTY_LIST, EMPTY_MAP, TRUE, call, choose, concatenation, literal, name};
use super::conditions::both;
use super::json_patch::for_items;
use super::kinds::{Resource, resolve};
use super::merge::{Merger, Place};
use super::scope::Scope;
use super::selection::selects;
use super::value::Value;
use super::wildcard::Glob;
use super::{BY_HAND, Converted, CornerCase, Note, refuse};
use crate::kinds::KindSelector;
use crate::spec::{MergeStyle, Mutation, MutationStep, MutationTarget};

/// The place of an object of `resources` itself.
pub fn root<'p>(value: Value, resources: &'p [Resource], path: Cel) -> Place<'p> {
    let is_built_in =
        resources.iter().all(|it| !it.object_type().is_unknown() || !it.template.is_empty());
    let position = match resources.first().filter(|_| is_built_in) {
        Some(first) => Position::built_in(&first.kind),
        None => Position::default(),
    };
    Place { value, path, position }
}

/// Whether it only makes an empty parent where there is none.
fn makes_parent(patches: &Cel) -> bool {
    let is_empty = |it: &Cel| matches!(it, Cel::Map("JSONPatch", fields) if fields.last().is_some_and(|(_, it)| [EMPTY_LIST, EMPTY_MAP].contains(it)));
    matches!(patches, Cel::Choose(parts) if matches!(&**parts, [_, _, Cel::List(only)] if matches!(&only[..], [it] if is_empty(it))))
}

/// `patches` where the rule `applies`.
pub fn guarded(applies: &Value, patches: Cel) -> Cel {
    choose(applies.get.clone(), patches, EMPTY_LIST)
}

impl Scope<'_> {
    /// One list of patches for each step, since a step sees the result of the one before it.
    pub fn mutations(&self, mutation: &Mutation, place: &Place<'_>) -> Converted<Vec<Cel>> {
        mutation.0.iter().map(|step| self.step(step, place, &[])).collect()
    }

    fn step(
        &self,
        step: &MutationStep,
        place: &Place<'_>,
        outer: &[(Cel, Value)],
    ) -> Converted<Cel> {
        let (each, is_backwards, body) = match step {
            MutationStep::Merge(patch, MergeStyle::Strategic) => {
                return Merger { scope: self, elements: outer }
                    .patches(&self.part(patch)?, &place.clone());
            }
            MutationStep::Merge(..) => {
                return refuse(
                    "an overlay is of Kyverno 1.1",
                    "Write it as a patchStrategicMerge first.",
                );
            }
            MutationStep::Patch(operations) => {
                return self.json_patch(operations, &place.value, outer);
            }
            MutationStep::ForEach(each, is_backwards, body) => (each, is_backwards, body),
        };
        let elements = self.elements(each)?;
        let [index, item] = [&elements.index, &elements.element.get];
        let own = (
            Cel::Index(Box::new(elements.list.clone()), Box::new(index.clone()), false),
            elements.element.clone(),
        );
        let within = &[outer, &[own]].concat();
        let patches = body
            .0
            .iter()
            .map(|step| elements.scope.step(step, place, within))
            .collect::<Converted<Vec<_>>>()?;
        let applies = elements.scope.conditions(&each.preconditions)?.get;
        // Each element sees the object as it was, so a parent that they share is made only once.
        let is_shared = |it: &Cel| makes_parent(it) && !it.mentions(index) && !it.mentions(item);
        let (parents, patches): (Vec<_>, Vec<_>) =
            concatenation(patches).operands("+").into_iter().partition(is_shared);
        let patches = concatenation(patches);
        let order_matters =
            self.shared.spells(CornerCase::Order) || patches.mentions(&literal("remove"));
        let has_any = if applies.mentions(index) {
            TRUE
        } else {
            elements.list.clone().over("exists", item, applies.clone())
        };
        let each = for_items(
            self.shared,
            elements.list.clone(),
            [index, item],
            applies,
            patches,
            *is_backwards && order_matters,
        );
        // A list that is missing is an error of a mutation.
        let list = Some(&elements.source).filter(|it| {
            self.shared.spells(CornerCase::Errors)
                && it.otherwise.is_none()
                && matches!(it.get, Cel::Field(..))
        });
        let each = list.map_or(each.clone(), |it| each.replace(&elements.list, &it.get));
        Ok(concatenation([choose(has_any, concatenation(parents), EMPTY_LIST), each]))
    }

    /// The fields that name the objects of `target`, and the mutations for each.
    pub fn targeted(
        &self,
        target: &MutationTarget,
        mutation: &Mutation,
        definitions: &[Document<'_>],
    ) -> Converted<(Json, Vec<Cel>)> {
        let place = self.tree(&target.place)?;
        let [api_version, kind] = ["apiVersion", "kind"].map(|key| place.field(key).get);
        let (Some(api_version), Some(kind)) = (api_version.text(), kind.text()) else {
            return refuse("a variable gives the kind of a target", BY_HAND);
        };
        let (group, version) = split_api_version(api_version);
        let (kind, subresource) = kind.split_once('/').unwrap_or((kind, ""));
        let resources = resolve(
            &KindSelector::of(group, version, kind, subresource),
            definitions,
            &mut self.shared.notes.borrow_mut(),
        );
        let [resource] = &resources[..] else {
            return refuse("a target has no single kind", BY_HAND);
        };
        let object = Value::new(name("object"), resource.object_type());
        let [namespace, own_name, uid] = ["namespace", "name", "uid"].map(|key| {
            Some(place.field(key))
                .filter(|it| it.whole().text() != Some("") && !it.present.is(false))
        });
        let plain = |it: &Option<Value>| {
            it.as_ref()
                .filter(|it| !it.get.has_part(&|it| it.text().is_some_and(has_wildcard)))
                .map(Value::as_text)
        };
        let collection = self.collection(
            literal(api_version),
            literal(&*resource.name),
            plain(&namespace).unwrap_or(literal("")),
        );
        let is_placed = plain(&namespace).is_some()
            || !resource.is_namespaced
            || self.shared.namespace.is_some();
        let named = plain(&own_name).filter(|_| is_placed);
        let expression = named.clone().map_or_else(
            || call("resource.List", collection.clone()),
            |it| call("resource.Get", [collection.clone(), vec![it]].concat()),
        );

        let unsettled = [
            ("namespace", namespace.filter(|_| !is_placed)),
            ("name", own_name.filter(|_| named.is_none())),
            ("uid", uid),
        ];
        let tests = unsettled.into_iter().filter_map(|(key, it)| {
            Some(Glob::of(&it?, false).matches(name("object.metadata").field(key)))
        });
        let selector = match target.place.constant_at(&["selector"]) {
            Some(json) => {
                Selector::compile(&usher_core::spec::Field::root(json, &Default::default()))
            }
            None => return refuse("the selector of a target has a variable", BY_HAND),
        };
        let is_selected = super::cel::all(tests)
            & selector.map_or(TRUE, |it| selects(&it, &object.path(&["metadata", "labels"])));
        let scope = self.with("target", Ok(object.clone())).with_entries(&target.context);
        let applies = both(Value::flag(is_selected), scope.conditions(&target.preconditions)?);
        let mutations = scope.mutations(mutation, &root(object, &resources, literal("")))?;
        self.shared.note(Note::Targets);
        let names = [format!("{}/{subresource}", resource.name).trim_end_matches('/').to_owned()];
        let rule = json!({"apiGroups": [group], "apiVersions": [version], "resources": names});
        let constraints = json!({"resourceRules": [rule], "expression": expression.wrapped()});
        Ok((constraints, mutations.into_iter().map(|it| guarded(&applies, it)).collect()))
    }
}
