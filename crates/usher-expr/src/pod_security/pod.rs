//! A view of a Pod for the checks to read.
//!
//! Reading never fails, so that a check is a plain loop. A wrong type or a spent budget reads as
//! absent, and [`Pod::finish`] reports it before any result is used.

use std::cell::{Cell, OnceCell};

use usher_core::budget::{Budget, Halt};
use usher_core::json::Json;

/// The steps for all checks of one container, with the faults that they may word.
const CONTAINER_STEPS: usize = 100;
/// The same for one item of any other list.
const ITEM_STEPS: usize = 16;

/// The Pod's spec or one container: what may have a `securityContext`.
#[derive(Clone, Copy, Default)]
pub struct Part<'a> {
    /// Which list a container is in, and its index there.
    pub place: Option<(&'static str, usize)>,
    pub json: Json<'a>,
    pub security: Json<'a>,
}

/// The parts of a Pod that the checks read. Reading is charged to the budget.
pub struct Pod<'a> {
    /// The minor version of the standard.
    pub version: u32,
    pub annotations: Json<'a>,
    pub spec: Part<'a>,
    pub containers: Vec<Part<'a>>,
    budget: &'a Budget<'a>,
    halt: Cell<Option<Halt>>,
    mistake: OnceCell<String>,
}

impl<'a> Pod<'a> {
    fn empty(version: u32, budget: &'a Budget<'a>) -> Self {
        Self {
            version,
            annotations: Json::Null,
            spec: Part::default(),
            containers: Vec::new(),
            budget,
            halt: Cell::new(None),
            mistake: OnceCell::new(),
        }
    }

    /// The Pod in an object of this kind, and the path of its spec.
    pub fn find(
        kind: &str,
        object: Json<'a>,
        version: u32,
        budget: &'a Budget<'a>,
    ) -> Option<(Self, &'static str)> {
        let (spec_path, metadata_path) = match kind {
            "Pod" => ("spec", "metadata"),
            "DaemonSet"
            | "Deployment"
            | "Job"
            | "ReplicaSet"
            | "ReplicationController"
            | "StatefulSet" => ("spec.template.spec", "spec.template.metadata"),
            "CronJob" => ("spec.jobTemplate.spec.template.spec", "spec.jobTemplate.metadata"),
            _ => return None,
        };
        let mut pod = Self::empty(version, budget);
        let below = |path: &str| path.split('.').fold(object, |parent, key| pod.map(parent, key));
        let spec = below(spec_path);
        let metadata = below(metadata_path);
        pod.annotations = pod.map(metadata, "annotations");
        pod.spec = Part { place: None, json: spec, security: pod.map(spec, "securityContext") };
        for list in ["initContainers", "containers", "ephemeralContainers"] {
            for (index, &json) in pod.list(spec, list).iter().enumerate() {
                if !pod.afford(CONTAINER_STEPS + json.members().len()) {
                    break;
                }
                let security = pod.map(json, "securityContext");
                pod.containers.push(Part { place: Some((list, index)), json, security });
            }
        }
        Some((pod, spec_path))
    }

    /// This Pod with one container that sets nothing.
    pub fn without_containers(&self) -> Self {
        let blank = Part { place: Some(("containers", 0)), ..Part::default() };
        let annotations = self.annotations;
        let spec = self.spec;
        Self {
            annotations,
            spec,
            containers: vec![blank],
            ..Self::empty(self.version, self.budget)
        }
    }

    /// A Pod that has these containers and nothing else.
    pub fn with_only(&self, containers: Vec<Part<'a>>) -> Self {
        Self { containers, ..Self::empty(self.version, self.budget) }
    }

    /// Whether all that was read can be relied on.
    pub fn finish(&self) -> Result<Result<(), String>, Halt> {
        self.halt.get().map_or(Ok(self.mistake.get().cloned().map_or(Ok(()), Err)), Err)
    }

    pub fn afford(&self, steps: usize) -> bool {
        self.halt.set(self.halt.get().or_else(|| self.budget.charge(steps).err()));
        self.halt.get().is_none()
    }

    /// The spec, then each container.
    pub fn parts(&self) -> impl Iterator<Item = &Part<'a>> {
        std::iter::once(&self.spec).chain(&self.containers)
    }

    /// From 1.25 the checks of Linux settings leave Windows Pods alone.
    pub fn is_exempt_as_windows(&self) -> bool {
        self.version >= 25 && self.text(self.map(self.spec.json, "os"), "name") == "windows"
    }

    fn read<T>(
        &self,
        parent: Json<'a>,
        key: &str,
        wanted: &str,
        convert: impl Fn(Json<'a>) -> Option<T>,
    ) -> Option<T> {
        let (value, wanted) = match parent {
            Json::Null => return None,
            Json::Object(_) => (parent.get(key).filter(|value| !value.is_null())?, wanted),
            _ => (parent, "it in a map"),
        };
        let converted = convert(value).filter(|_| matches!(parent, Json::Object(_)));
        if converted.is_none() {
            self.mistake
                .get_or_init(|| format!("{key}: expected {wanted}, found {}", value.type_name()));
        }
        converted
    }

    /// A map, or null.
    pub fn map(&self, parent: Json<'a>, key: &str) -> Json<'a> {
        let convert = |value| matches!(value, Json::Object(_)).then_some(value);
        let found = self.read(parent, key, "a map", convert);
        found.filter(|map| self.afford(map.members().len())).unwrap_or_default()
    }

    pub fn list(&self, parent: Json<'a>, key: &str) -> &'a [Json<'a>] {
        let convert = |value: Json<'a>| matches!(value, Json::Array(_)).then(|| value.items());
        let found = self.read(parent, key, "a list", convert);
        found.filter(|items| self.afford(items.len() * ITEM_STEPS)).unwrap_or_default()
    }

    pub fn string(&self, parent: Json<'a>, key: &str) -> Option<&'a str> {
        self.read(parent, key, "a string", Json::as_str)
    }

    /// A string, or `""`.
    pub fn text(&self, parent: Json<'a>, key: &str) -> &'a str {
        self.string(parent, key).unwrap_or_default()
    }

    pub fn flag(&self, parent: Json<'a>, key: &str) -> Option<bool> {
        self.read(parent, key, "true or false", |value| match value {
            Json::Bool(flag) => Some(flag),
            _ => None,
        })
    }

    pub fn integer(&self, parent: Json<'a>, key: &str) -> Option<i64> {
        self.read(parent, key, "a whole number", |value| match value {
            Json::Int(number) => Some(number),
            _ => None,
        })
    }
}
