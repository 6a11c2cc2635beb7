//! Makes the OpenAPI schema of a kind from a table of types.
//!
//! In the table, a line that starts at the margin names a type, and after `+` the types whose fields
//! it has too. Each indented line has the name of a field, its type and its description. A type is
//! `string`, `boolean`, `integer`, `any`, one of the table, `[]` before any of those for a list, or
//! `{}` before one for a map. A `?` before a type of the table admits other values too.
//! A `=` after it starts the field's default.
//!
//! A schema prunes nothing and demands nothing, so that the compiler sees each mistake and names it.

use serde_json::{Map, Value, json};

/// A table of types, as text.
#[derive(Clone, Copy)]
pub struct Types(pub &'static str);

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

impl Types {
    /// The schema of a document that has the fields of the type `root`.
    pub fn document(self, root: &str) -> Value {
        let mut fields = self.fields(root, &[]);
        // The API server allows no more than this to be said of them.
        for (name, of_type) in
            [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")]
        {
            fields.insert(name.to_owned(), json!({"type": of_type}));
        }
        json!({"type": "object", PRESERVE: true, "properties": fields})
    }

    /// `within` are the types around it. One that holds itself is spelt out once.
    fn schema(self, name: &str, within: &[&str]) -> Value {
        // Without `nullable`, the API server would drop a null.
        if let Some(item) = name.strip_prefix("[]") {
            json!({"type": "array", "nullable": true, PRESERVE: true, "items": self.schema(item, within)})
        } else if let Some(value) = name.strip_prefix("{}") {
            let values = self.schema(value, within);
            json!({"type": "object", "nullable": true, "additionalProperties": values})
        } else if let Some(usual) = name.strip_prefix('?') {
            json!({"nullable": true, PRESERVE: true, "properties": self.fields(usual, within)})
        } else if matches!(name, "string" | "boolean" | "integer") {
            json!({"type": name, "nullable": true})
        } else if name == "any" || within.contains(&name) {
            json!({PRESERVE: true, "nullable": true})
        } else {
            let fields = self.fields(name, within);
            json!({"type": "object", "nullable": true, PRESERVE: true, "properties": fields})
        }
    }

    fn fields(self, name: &str, within: &[&str]) -> Map<String, Value> {
        let within = &[within, &[name]].concat();
        let mut lines = self.0.lines().skip_while(|line| line.split(' ').next() != Some(name));
        let included = lines.next().unwrap_or_default().split(" + ").skip(1);
        let mut fields = Map::from_iter(included.flat_map(|other| self.fields(other, within)));
        for line in lines.map_while(|line| line.strip_prefix("  ")) {
            let mut words = line.splitn(3, ' ');
            let [field, of_type, description] = [(); 3].map(|()| words.next().unwrap_or_default());
            let (of_type, default) = of_type.split_once('=').unwrap_or((of_type, ""));
            let mut schema = self.schema(of_type, within);
            let texts = [("description", description), ("default", default)];
            let texts = texts.into_iter().filter(|(_, text)| !text.is_empty());
            if let Some(schema) = schema.as_object_mut() {
                schema.extend(texts.map(|(key, text)| (key.to_owned(), text.into())));
            }
            fields.insert(field.to_owned(), schema);
        }
        fields
    }
}
