//! Decodes a manifest as an API server does before it calls any policy: by the type of a built-in
//! kind or by the schema of a CustomResourceDefinition, and with the defaults of either.

mod built_in;
mod custom;
mod defaults;

use std::fmt;

use foldhash::HashMap;
use usher_core::json::{Arena, Json, OwnedJson};

/// Knows the built-in kinds, and those of the CustomResourceDefinitions that it was given.
#[derive(Default)]
pub struct Decoder {
    /// By `apiVersion` and kind.
    schemas: HashMap<(String, String), OwnedJson>,
}

/// A field that an API server would warn of, or refuse the object for.
pub struct FieldProblem {
    /// Such as `spec.containers[0].image`.
    pub path: String,
    /// The type that the field should have. Absent for a field that the kind does not have.
    expected: Option<&'static str>,
}

impl fmt::Display for FieldProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.expected {
            Some(expected) => write!(f, "{}: an API server accepts only {expected}", self.path),
            None => write!(f, "{}: unknown field; policies do not see it", self.path),
        }
    }
}

/// The decoding of one object.
struct Decoding<'a> {
    arena: &'a Arena,
    /// Of the value that is being decoded.
    path: String,
    problems: Vec<FieldProblem>,
}

impl<'a> Decoding<'a> {
    /// More than these are not reported for one object.
    const MAX_PROBLEMS: usize = 20;

    /// Runs `decode` with `step`, which is `.key` or `[index]`, added to the path.
    fn below<T>(&mut self, step: fmt::Arguments<'_>, decode: impl FnOnce(&mut Self) -> T) -> T {
        let length = self.path.len();
        // Writing to a string cannot fail.
        let _ = fmt::Write::write_fmt(&mut self.path, step);
        let decoded = decode(self);
        self.path.truncate(length);
        decoded
    }

    /// The list of what `decode` makes of each item.
    fn items(
        &mut self,
        items: &[Json<'a>],
        decode: impl Fn(&mut Self, Json<'a>) -> Json<'a>,
    ) -> Json<'a> {
        let arena = self.arena;
        Json::Array(arena.alloc_slice_fill_iter(items.iter().enumerate().map(|(index, item)| {
            self.below(format_args!("[{index}]"), |this| decode(this, *item))
        })))
    }

    fn report(&mut self, expected: Option<&'static str>) {
        if self.problems.len() < Self::MAX_PROBLEMS {
            let path = self.path.trim_start_matches('.').to_owned();
            self.problems.push(FieldProblem { path, expected });
        }
    }
}

impl Decoder {
    /// Takes note of `document` if it is a CustomResourceDefinition.
    pub fn learn(&mut self, document: Json<'_>) {
        if document.at("kind").text() != "CustomResourceDefinition"
            || document.at("apiVersion").text() != "apiextensions.k8s.io/v1"
        {
            return;
        }
        let spec = document.at("spec");
        let kind = spec.at_path(&["names", "kind"]).text();
        for version in spec.at("versions").items() {
            let api_version = format!("{}/{}", spec.at("group").text(), version.at("name").text());
            if let schema @ Json::Object(_) = version.at_path(&["schema", "openAPIV3Schema"]) {
                self.schemas.insert((api_version, kind.to_owned()), OwnedJson::new(schema));
            }
        }
    }

    /// Nothing for a kind that is not known. A value of the wrong type stays as it is.
    pub fn decode<'a>(
        &self,
        arena: &'a Arena,
        object: Json<'a>,
    ) -> Option<(Json<'a>, Vec<FieldProblem>)> {
        let api_version = object.at("apiVersion").text();
        let kind = object.at("kind").text();
        let mut decoding = Decoding { arena, path: String::new(), problems: Vec::new() };
        let decoded = match usher_core::built_in_types::of_kind(api_version, kind) {
            Some(name) => decoding.structure(name, object),
            None => {
                let schema = self.schemas.get(&(api_version.to_owned(), kind.to_owned()))?;
                decoding.custom_resource(schema.get(), object)
            }
        };
        Some((decoded, decoding.problems))
    }
}
