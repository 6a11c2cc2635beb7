//! A host that gives no more of the inventory than it is asked for must not change a result.

use std::cell::Cell;
use std::time::SystemTime;

use serde_json::{Value, json};
use usher_core::budget::{Budget, Halt};
use usher_core::json::{Arena, Json};

use super::compiled;
use crate::rego::{Host, Inputs, InventorySelection, Language, Program};

/// `o` is any Service, and `r` the object of the request. The flag says whether an index serves the body.
const BODIES: [(&str, bool); 17] = [
    ("O; o.spec.host == r.spec.host", true),
    ("host := r.spec.hosts[_]; O; o.spec.hosts[_] == host", true),
    ("O; host := r.spec.hosts[_]; o.kind == \"Service\"; host = o.spec.hosts[_]", true),
    ("O; o.metadata.name != r.metadata.name; own := flat(o); flat(r) == own", true),
    ("O; o.spec[input.key] == r.spec[input.key]", true),
    ("O; r.spec.host in o.spec.hosts", true),
    ("O; o.spec.selector == r.spec.selector", true),
    (
        "some o in data.inventory.namespace[r.metadata.namespace].v1.Service; o.spec.host == r.spec.host",
        true,
    ),
    ("all := [o | O; o.spec.host == r.spec.host]; o := all[_]", true),
    ("O; o.spec.host != r.spec.host", false),
    ("O; not o.spec.host == r.spec.host", false),
    ("O; with_key(o) == r.spec.host", false),
    ("O; o.spec.host == o.spec.hosts[_]", false),
    (
        "some all in data.inventory.namespace; o := all.v1.Service[_]; count(all.v1.Service) > 2; o.spec.host == r.spec.host",
        false,
    ),
    ("o := data.inventory.namespace[_].v1.Service[r.metadata.name]", false),
    ("o := same[_] with flat as 1", false),
    ("o := same[_] with data.inventory.namespace.b as {}", false),
];
const HELPERS: &str = r#"flat(it) := concat(",", sort([v | v := it.spec.selector[_]]))
with_key(it) := it.spec[input.key]
same contains o if { o := data.inventory.namespace[_].v1.Service[_]; flat(o) == flat(input.object) }"#;

struct Cluster<'c> {
    arena: &'c Arena,
    program: &'c Program,
    objects: &'c [Value],
    selects: bool,
    has_searched: Cell<bool>,
}

impl Host for Cluster<'_> {
    fn inventory<'a>(&'a self, selection: InventorySelection<'_>) -> Result<Json<'a>, Halt> {
        self.has_searched.update(|was| was || selection.search.is_some());
        let mut all = Json::Object(&[]);
        for object in self.objects.iter().map(|it| Json::of(self.arena, it)) {
            let [namespace, name] =
                ["namespace", "name"].map(|key| object.at("metadata").at(key).text());
            let path = ["namespace", namespace, "v1", "Service", name];
            let is_named =
                selection.keys.iter().zip(path).all(|(key, own)| key.is_none_or(|it| it == own));
            let is_found = selection.search.is_none_or(|(index, keys)| {
                self.program
                    .keys_of(index, object)
                    .is_none_or(|own| own.iter().any(|it| keys.contains(it)))
            });
            if !self.selects || is_named && is_found {
                all = all.with_path(self.arena, &path, object);
            }
        }
        Ok(all)
    }

    fn http_send<'a>(&'a self, _: Json<'a>) -> Result<Option<Json<'a>>, Halt> {
        Ok(None)
    }

    fn external_data<'a>(&'a self, _: Json<'a>) -> Result<Option<Json<'a>>, Halt> {
        Ok(None)
    }
}

fn service(random: &mut fastrand::Rng) -> Value {
    let mut value = || {
        random
            .choice([
                json!("x"),
                json!("y"),
                json!(1),
                json!(null),
                json!({"a": "x", "b": "y"}),
                json!({"b": "y", "a": "x"}),
            ])
            .unwrap()
    };
    let spec = json!({"host": value(), "hosts": [value(), value()], "selector": value()});
    let [namespace, name] = [random.char('a'..='b'), random.char('a'..='z')];
    json!({"kind": "Service", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

#[test]
fn a_selection_changes_no_result() {
    for (body, is_indexed) in BODIES {
        let written = body.replace('O', "o := data.inventory.namespace[_][_].Service[_]");
        let module = format!(
            "package p\n{HELPERS}\nx contains o.metadata if {{ r := input.object; {written} }}"
        );
        let program = &compiled(&[&module], Language::V1).unwrap();
        let (mut random, mut found) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20 {
            let mut objects = Vec::from_iter((0..12).map(|_| service(&mut random)));
            objects.sort_by_key(|it| it["metadata"].to_string());
            objects.dedup_by_key(|it| it["metadata"].clone());
            let (arena, budget) = (&Arena::new(), &Budget::offline());
            let input =
                Some(Json::of(arena, &json!({"key": "host", "object": service(&mut random)})));
            let [whole, selected] = [false, true].map(|selects| {
                let host = Cluster {
                    arena,
                    program,
                    objects: &objects,
                    selects,
                    has_searched: Cell::new(false),
                };
                let (redactor, trace, now) =
                    (&Default::default(), Default::default(), SystemTime::now());
                let inputs =
                    Inputs { arena, budget, input, host: Some(&host), redactor, trace, now };
                let result = program
                    .evaluate(program.document(&["p", "x"]).unwrap(), inputs)
                    .unwrap()
                    .unwrap()
                    .unwrap();
                found += result.items().len();
                assert!(
                    host.has_searched.get() == is_indexed || result.items().is_empty(),
                    "{body}"
                );
                result.to_string()
            });
            assert_eq!(whole, selected, "{body}");
        }
        assert!(found > 0, "{body}");
    }
}
