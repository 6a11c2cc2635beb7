//! The requests that lie next to one that has reached a new branch. Two policies that almost agree differ there, and
//! random edits would seldom hit the very value that has just mattered.

use serde_json::{Value, json};
use usher_core::request::Operation;

use super::sketch::Sketch;
use crate::cli::diff::storable::set;

/// Of the values that an edit has changed, so many get neighbours.
const MAX_CHANGED: usize = 4;

fn next_to(value: &Value) -> Vec<Value> {
    match (value, value.as_i64()) {
        (Value::String(text), _) => {
            vec![
                json!(format!("a{text}")),
                json!(format!("{text}a")),
                json!(format!("a/{text}")),
                json!(""),
                json!("0"),
            ]
        }
        (Value::Bool(flag), _) => vec![json!(!flag)],
        (_, Some(number)) => vec![json!(number - 1), json!(number + 1), json!(0)],
        _ => Vec::new(),
    }
}

impl Sketch {
    /// It has been edited from `parent`. Some of the results are none that an API server would take.
    pub fn neighbours(&self, parent: &Self) -> Vec<Self> {
        let is_changed = |pointer: &String| {
            let own = self.parts.pointer(pointer);
            own.is_some_and(|it| !it.is_object() && !it.is_array())
                && own != parent.parts.pointer(pointer)
        };
        let changed = Vec::from_iter(self.pointers().into_iter().filter(is_changed));
        let mut all = Vec::new();
        for pointer in changed.iter().take(MAX_CHANGED) {
            let values = self.parts.pointer(pointer).map(next_to).unwrap_or_default();
            all.extend(values.into_iter().filter_map(|value| self.with(pointer, value)));
            all.extend(["a{}", "{}a"].iter().filter_map(|form| self.with_key_as(pointer, form)));
        }
        for list in ["containers", "initContainers", "ephemeralContainers"] {
            let Some(moved) = changed.iter().find_map(|it| self.with_container_in(it, list)) else {
                continue;
            };
            all.extend(
                (list == "ephemeralContainers")
                    .then(|| Self { operation: Operation::Update, ..moved.clone() }),
            );
            all.push(moved);
        }
        all
    }

    fn with(&self, pointer: &str, value: Value) -> Option<Self> {
        let mut changed = self.clone();
        *changed.parts.pointer_mut(pointer)? = value;
        Some(changed)
    }

    /// With another key for a label or an annotation. `{}` in `form` stands for the present one.
    fn with_key_as(&self, pointer: &str, form: &str) -> Option<Self> {
        let (map, key) = pointer
            .rsplit_once('/')
            .filter(|(map, _)| map.ends_with("/labels") || map.ends_with("/annotations"))?;
        let mut changed = self.without(pointer)?;
        let key = form.replace("{}", &key.replace("~1", "/"));
        set(changed.parts.pointer_mut(map)?, &key, self.parts.pointer(pointer)?.clone())?;
        Some(changed)
    }

    /// With the container that holds `pointer` copied to `list`, and its own list as it is without that value.
    fn with_container_in(&self, pointer: &str, list: &str) -> Option<Self> {
        let (start, rest) = pointer.split_once("ontainers/")?;
        let spec = start.rsplit_once('/')?.0;
        let container =
            self.parts.pointer(&format!("{start}ontainers/{}", rest.split('/').next()?))?;
        let mut moved = self.without(pointer)?;
        set(moved.parts.pointer_mut(spec)?, list, json!([container]))?;
        Some(moved)
    }
}
