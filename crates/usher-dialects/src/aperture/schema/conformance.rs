//! Holds `policy.txt` against upstream's JSON schema in the corpus, field by field.

use std::collections::BTreeSet;

use serde_json::Value;
use usher_core::testing::corpus;

use super::{Count, Member, ROOT, Rule, STATUS_NAMES, Type, go_name, members};

struct Comparison<'s> {
    definitions: &'s Value,
    seen: BTreeSet<(&'static str, &'s str)>,
    fields: usize,
    differences: Vec<String>,
}

/// A word of a tag, with any number in one spelling.
fn canonical(word: &str) -> String {
    let (name, value) = word.split_at(word.find('=').map_or(0, |at| at + 1));
    value.parse::<f64>().map_or(word.to_owned(), |number| format!("{name}{number}"))
}

/// The rules of a field as upstream's `validate` tag would have them.
fn tag(member: &Member) -> Vec<String> {
    let word = |rule: &Rule| match *rule {
        Rule::Required(name) => name.to_owned(),
        Rule::RequiredUnless(other) => format!("required_without={}", go_name(other)),
        Rule::Above(bound) => format!("gt={bound}"),
        Rule::AtLeast(bound) => format!("gte={bound}"),
        Rule::AtMost(bound) => format!("lte={bound}"),
        Rule::OneOf(words) => format!("oneof={}", words.replace('|', " ")),
    };
    let mut words: Vec<String> = member.rules.iter().map(word).collect();
    if member.filled {
        words.extend(["dive", "keys", "required", "endkeys", "required"].map(String::from));
    } else if member.count != Count::One && member.checked && matches!(member.of, Type::Message(_))
    {
        words.push("dive".to_owned());
    }
    words
}

impl<'s> Comparison<'s> {
    fn message(&mut self, ours: &'static str, theirs: &'s str) {
        if !self.seen.insert((ours, theirs)) {
            return;
        }
        let properties = self.definitions[theirs]["properties"].as_object().unwrap();
        // The schema leaves out the undocumented `private`.
        let public = || members(ours).iter().filter(|member| member.of != Type::Private);
        let names: BTreeSet<&str> = public().map(|member| member.name).collect();
        assert_eq!(names, properties.keys().map(String::as_str).collect(), "{theirs}");
        for member in public() {
            let property = &properties[member.name];
            let words = property["x-go-tag-validate"].as_str().unwrap_or_default().split(',');
            let words = words.filter(|word| !matches!(*word, "" | "deprecated"));
            // No rule reads the default of a list.
            let default =
                property["x-go-tag-default"].as_str().filter(|_| member.count == Count::One);
            let item = match member.count {
                Count::One => property,
                Count::List => &property["items"],
                Count::Map => &property["additionalProperties"],
            };
            self.fields += 1;
            if !self.has_type(member.of, item)
                || tag(member) != words.map(canonical).collect::<Vec<_>>()
                || member.default.map(canonical) != default.map(canonical)
            {
                self.differences.push(format!("{theirs}: {member:?}"));
            }
        }
    }

    fn has_type(&mut self, ours: Type, schema: &'s Value) -> bool {
        let target = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next());
        match (ours, target) {
            (Type::Message(ours), Some(theirs)) => {
                self.message(ours, theirs);
                true
            }
            (Type::Status, Some(theirs)) => {
                self.definitions[theirs]["enum"] == Value::from_iter(STATUS_NAMES.split(' '))
            }
            (Type::Bool, _) => schema["type"] == "boolean",
            (Type::Float, _) => schema["format"] == "double",
            (Type::Integer(i64::MIN, _), _) => {
                schema["type"] == "string" && schema["format"] == "int64"
            }
            (Type::Integer(0, _), _) => schema["type"] == "integer" && schema["format"] == "int64",
            (Type::Integer(..), _) => schema["format"] == "int32",
            (Type::String | Type::Duration | Type::Regex | Type::PromQl, _) => {
                schema["type"] == "string"
            }
            (Type::Free, _) => schema["type"] == "object",
            _ => false,
        }
    }
}

#[test]
fn the_description_agrees_with_the_schema() {
    let Some(file) = corpus::find("aperture/policy.schema.json") else { return };
    let text = std::fs::read_to_string(file).unwrap();
    let schema: Value = serde_json::from_str(&text).unwrap();
    let (seen, differences) = Default::default();
    let mut comparison =
        Comparison { definitions: &schema["definitions"], seen, fields: 0, differences };
    comparison.message(ROOT, "Policy");
    let Comparison { fields, differences, .. } = comparison;
    let failed = differences.len();
    println!(
        "\nconformance: aperture-schema {} passed, {failed} failed, 0 skipped",
        fields - failed
    );
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(fields > 500, "only {fields} fields were compared");
}
