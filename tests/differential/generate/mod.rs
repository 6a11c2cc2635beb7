//! Makes policies and requests from a seed.
//!
//! Objects, patterns, patches and paths all come from the same few shapes and values, so that a
//! policy often names what an object has.

pub mod cel;
mod grammar;
pub mod kyverno;
mod patches;
mod patterns;
mod selection;
mod shape;

use serde_json::{Value, json};

use self::shape::Shape;
use crate::suite::NAMESPACE;
use crate::upstream::Upstream;

const REQUESTS_PER_SUITE: usize = 10;

/// The source of every choice.
pub struct Random(fastrand::Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// One item of a JSON list.
    fn item(&mut self, options: Value) -> Value {
        self.pick(options.as_array().unwrap())
    }

    fn below(&mut self, limit: usize) -> usize {
        self.0.usize(..limit)
    }

    fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    /// Mostly one or two, now and then three, and rarely none.
    fn several<T>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let count = if self.percent(3) { 0 } else { self.pick(&[1, 1, 1, 1, 1, 2, 2, 3]) };
        (0..count).map(|_| make(self)).collect()
    }

    /// Several items of a JSON list, which may repeat.
    fn items(&mut self, options: Value) -> Value {
        self.several(|random| random.pick(options.as_array().unwrap())).into()
    }

    /// A value of any type, empty and null ones included.
    fn any_value(&mut self) -> Value {
        self.pick(Shape::any_values())
    }
}

pub fn api_version(kind: &str) -> &'static str {
    match kind {
        "Deployment" | "DaemonSet" | "StatefulSet" | "ReplicaSet" => "apps/v1",
        "Job" | "CronJob" => "batch/v1",
        "Widget" | "Rollout" => "example.com/v1",
        _ => "v1",
    }
}

/// Mostly for objects of `kind`, and for their controllers if that is Pod.
pub fn requests(random: &mut Random, kind: &str, upstream: Upstream) -> Vec<Value> {
    (0..REQUESTS_PER_SUITE).map(|_| request(random, kind, upstream)).collect()
}

fn request(random: &mut Random, mut kind: &str, upstream: Upstream) -> Value {
    if random.percent(3) {
        kind = random.pick(&["Pod", "ConfigMap", "Deployment"]);
    }
    // The API server knows the user itself, and can only update what it has stored.
    if upstream == Upstream::ApiServer {
        return json!({"object": object(random, kind)});
    }
    if kind == "Pod" && random.percent(30) {
        kind = random.pick(&[
            "Deployment",
            "Deployment",
            "Deployment",
            "CronJob",
            "CronJob",
            "Job",
            "DaemonSet",
            "StatefulSet",
            "ReplicaSet",
            "ReplicationController",
            "Rollout",
        ]);
    }
    let new = object(random, kind);
    let mut request = match random.below(20) {
        0 => json!({"operation": "DELETE", "object": null, "oldObject": new}),
        1 | 2 => {
            let mut old = if random.percent(30) { new.clone() } else { object(random, kind) };
            old["metadata"]["name"] = new["metadata"]["name"].clone();
            json!({"operation": "UPDATE", "object": new, "oldObject": old})
        }
        _ => json!({"object": new}),
    };
    if random.percent(30) {
        request["userInfo"] = random.item(json!([
            {"username": "alice", "groups": ["developers", "system:authenticated"]},
            {"username": "system:serviceaccount:ci:builder", "groups": ["system:serviceaccounts"]},
        ]));
    }
    request
}

fn object(random: &mut Random, kind: &str) -> Value {
    let mut object = json!({"apiVersion": api_version(kind), "kind": kind});
    let shape = Shape::of(if kind == "Pod" || Shape::has(kind) { kind } else { "Deployment" });
    for (key, value) in shape.instance(random).as_object().unwrap() {
        object[key] = value.clone();
    }
    object["metadata"]["name"] = random.pick(&["web", "web-1", "db"]).into();
    object["metadata"]["namespace"] = NAMESPACE.into();
    if object["spec"].get("template").is_some() {
        object["spec"]["selector"] = json!({"matchLabels": {"set": "a"}});
        object["spec"]["template"]["metadata"]["labels"]["set"] = "a".into();
    }
    if let Some(Value::Object(spec)) = object.get_mut("spec").filter(|_| kind != "Deployment") {
        spec.shift_remove("strategy");
        if ["Job", "DaemonSet"].contains(&kind) {
            spec.shift_remove("replicas");
        }
    }
    if kind == "ReplicationController" {
        object["spec"]["selector"] = json!({"set": "a"});
    }
    if kind == "CronJob" {
        let job = json!({"spec": {"template": object["spec"]["template"]}});
        object["spec"] = json!({"schedule": "@daily", "jobTemplate": job});
    }
    object
}
