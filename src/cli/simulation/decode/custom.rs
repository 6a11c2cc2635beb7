//! Takes a custom resource through the schema of its definition: unknown fields and nulls go, and
//! defaults are added.

use usher_core::json::{Json, MemberIndex};

use super::Decoding;

const PRESERVES_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
const IS_RESOURCE: &str = "x-kubernetes-embedded-resource";

fn is_set(schema: Json<'_>, flag: &str) -> bool {
    schema.at(flag) == Json::Bool(true)
}

impl<'a> Decoding<'a> {
    pub(super) fn custom_resource(&mut self, schema: Json<'_>, object: Json<'a>) -> Json<'a> {
        self.custom_object(schema, object, true, is_set(schema, PRESERVES_UNKNOWN))
    }

    /// `in_open_list` says that the value is an item of a list that preserves unknown fields.
    fn custom_value(&mut self, schema: Json<'_>, value: Json<'a>, in_open_list: bool) -> Json<'a> {
        let is_open = in_open_list || is_set(schema, PRESERVES_UNKNOWN);
        match (value, schema.get("items")) {
            (Json::Object(_), _) => {
                self.custom_object(schema, value, is_set(schema, IS_RESOURCE), is_open)
            }
            (Json::Array(items), Some(schema)) => self.items(items, |this, item| {
                let item = this.or_default(schema, item).unwrap_or_default();
                this.custom_value(schema, item, is_open)
            }),
            _ => value,
        }
    }

    fn custom_object(
        &mut self,
        schema: Json<'_>,
        object: Json<'a>,
        is_resource: bool,
        is_open: bool,
    ) -> Json<'a> {
        let properties = schema.at("properties").members();
        let named = MemberIndex::new(properties);
        let additional = schema.get("additionalProperties");
        let written = MemberIndex::new(object.members());
        let mut members = object.members().to_vec();
        for (key, property) in properties.iter().filter(|(key, _)| written.get(key).is_none()) {
            if let Some(default) = property.get("default") {
                members.push((self.arena.alloc_str(key), default.copy_into(self.arena)));
            }
        }
        members.retain_mut(|(key, value)| {
            let decode = |this: &mut Self| match (*key, named.get(key).or(additional)) {
                ("apiVersion" | "kind", _) if is_resource => Some(*value),
                ("metadata", _) if is_resource => {
                    Some(this.structure("meta.v1.ObjectMeta", *value))
                }
                (_, Some(Json::Bool(true))) => Some(*value),
                (_, Some(schema @ Json::Object(_))) => {
                    let value = this.or_default(schema, *value)?;
                    Some(this.custom_value(schema, value, false))
                }
                _ if is_open => Some(*value),
                _ => {
                    this.report(None);
                    None
                }
            };
            let decoded = self.below(format_args!(".{key}"), decode);
            *value = decoded.unwrap_or_default();
            decoded.is_some()
        });
        Json::object(self.arena, &members)
    }

    /// A null that the schema does not allow becomes the default, or nothing.
    fn or_default(&self, schema: Json<'_>, value: Json<'a>) -> Option<Json<'a>> {
        if !value.is_null() || is_set(schema, "nullable") {
            return Some(value);
        }
        schema.get("default").map(|default| default.copy_into(self.arena))
    }
}
