//! The objects that an audit log has shown last. An event never holds the old object of a write.

use usher_core::json::{self, Arena, Json};

use crate::cli::replay::recent::Recent;

/// Twice as much is held at most.
const BYTES: usize = 64 << 20;
/// About what a key and its place in the table take.
const ENTRY_BYTES: usize = 256;

/// The subresources whose body is the whole object.
const WHOLE: [&str; 5] = ["status", "ephemeralcontainers", "resize", "finalize", "approval"];

/// Kept as text, which is a third of the parsed size.
pub struct Objects(Recent<Key, Box<str>>);

/// A hash of what names an object.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key(u64);

impl Key {
    pub fn new(
        group: &str,
        resource: &str,
        subresource: &str,
        namespace: &str,
        name: &str,
    ) -> Self {
        let part = if WHOLE.contains(&subresource) { "" } else { subresource };
        let path = [group, resource, part, namespace, name].join("/");
        Self(usher_core::text::digest(path.as_bytes()))
    }
}

impl Default for Objects {
    fn default() -> Self {
        Self(Recent::new(BYTES))
    }
}

impl Objects {
    /// Null if it is not known.
    pub fn get<'a>(&self, arena: &'a Arena, key: &Key) -> Json<'a> {
        let parse = |text| json::parse(arena, arena.alloc_str(text)).ok();
        self.0.get(key).and_then(|text| parse(text)).unwrap_or_default()
    }

    /// Null forgets it.
    pub fn set(&mut self, key: Key, object: Json<'_>) {
        if object.is_null() {
            self.0.remove(&key);
        } else {
            self.0.insert(key, object.to_string().into(), |text| text.len() + ENTRY_BYTES);
        }
    }
}
