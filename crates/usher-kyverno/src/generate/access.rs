//! The objects that a `generate` block can write and copy.
//!
//! A pattern's own `apiVersion`, `kind` and `name` replace those of its `data` or its source, so
//! only they are read here.

use usher_core::access::{Access, FieldAccess, ObjectAccess, RoleRef, Usage};

use crate::objects::literal_name;
use crate::spec::{GeneratePattern, GenerateSource, Generation};
use crate::variables::Tree;

impl Generation {
    pub fn accesses(&self) -> Vec<FieldAccess> {
        let mut accesses = Vec::new();
        for (_, pattern) in &self.patterns {
            let objects = pattern
                .accesses(Usage::Generate { synchronized: self.synchronize, rewritten: false });
            accesses.extend(objects.into_iter().map(|it| Access::from(it).at(&pattern.field)));
        }
        accesses
    }
}

impl GeneratePattern {
    fn accesses(&self, usage: Usage) -> Vec<ObjectAccess> {
        let written = |api_version, kind| ObjectAccess {
            namespace: literal_name(self.namespace.literal()),
            ..ObjectAccess::of_kind(usage, api_version, kind)
        };
        let one = ObjectAccess {
            name: literal_name(self.name.literal()),
            ..written(self.api_version.literal(), self.kind.literal())
        };
        match &self.source {
            GenerateSource::Data(data) => {
                let part = |key| literal_name(data.literal_at(&["roleRef", key]));
                vec![ObjectAccess {
                    role: RoleRef { kind: part("kind"), name: part("name") },
                    ..one
                }]
            }
            GenerateSource::Clone(source) => with_source(one, source).into(),
            GenerateSource::CloneList(source) => {
                let Some(kinds) = source.constant_at(&["kinds"]) else {
                    return with_source(written(None, None), source).into();
                };
                let copies = kinds.items().iter().map(|kind| {
                    let text = kind.text();
                    let (api_version, kind) = text.rsplit_once('/').unwrap_or(("", text));
                    written(Some(api_version), Some(kind))
                });
                copies.flat_map(|copy| with_source(copy, source)).collect()
            }
        }
    }
}

fn with_source(copy: ObjectAccess, source: &Tree) -> [ObjectAccess; 2] {
    let original = ObjectAccess {
        usage: Usage::Clone,
        namespace: literal_name(source.literal_at(&["namespace"])),
        name: literal_name(source.literal_at(&["name"])),
        ..copy.clone()
    };
    [copy, original]
}
