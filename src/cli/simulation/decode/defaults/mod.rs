//! The defaults that an API server gives the built-in types. A test holds them against a real one.

mod constants;
mod dependent;
mod pod_resources;

use usher_core::json::{Arena, Json};

/// `object`, a value of the type `name` whose fields are decoded, with the defaults of that type.
pub fn add<'a>(arena: &'a Arena, name: &str, object: Json<'a>) -> Json<'a> {
    let mut object = Object { arena, json: object };
    for (path, value) in constants::of(name) {
        object.default(path, *value);
    }
    dependent::add(name, &mut object);
    object.json
}

/// An object that is getting its defaults. A path is keys joined by dots.
struct Object<'a> {
    arena: &'a Arena,
    json: Json<'a>,
}

impl<'a> Object<'a> {
    fn at(&self, path: &str) -> Json<'a> {
        path.split('.').fold(self.json, Json::at)
    }

    fn has(&self, path: &str) -> bool {
        !matches!(self.at(path), Json::Null | Json::String(""))
    }

    fn set(&mut self, path: &'a str, value: Json<'a>) {
        self.json = self.json.with_path(self.arena, &Vec::from_iter(path.split('.')), value);
    }

    fn remove(&mut self, key: &str) {
        self.json = self.json.without(self.arena, key);
    }

    /// Sets a field that has no value, unless `value` is null.
    fn default(&mut self, path: &'a str, value: Json<'a>) {
        if !self.has(path) && !value.is_null() {
            self.set(path, value);
        }
    }

    /// For a number that is written even if it was left out.
    fn replace_zero(&mut self, path: &'a str, value: i64) {
        if self.at(path) == Json::Int(0) {
            self.set(path, Json::Int(value));
        }
    }

    /// Runs `change` on each map in the list at `path`.
    fn for_each(&mut self, path: &'a str, change: impl Fn(&mut Self)) {
        let arena = self.arena;
        let changed = |json: &Json<'a>| {
            let mut item = Self { arena, json: *json };
            if let Json::Object(_) = json {
                change(&mut item);
            }
            item.json
        };
        if let Json::Array(items) = self.at(path) {
            self.set(path, Json::Array(arena.alloc_slice_fill_iter(items.iter().map(changed))));
        }
    }
}
