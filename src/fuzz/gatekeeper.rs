//! The two languages that exist only inside Gatekeeper's documents: Rego, and the locations of mutators.

use usher_core::json::Arena;

use super::documents::policies;
use super::world;

/// The documents of `fixture` as JSON, with `input` in the place of the word `INPUT`.
fn filled(fixture: &str, input: &[u8]) -> Vec<String> {
    let quoted = serde_json::Value::from(String::from_utf8_lossy(input)).to_string();
    let arena = Arena::new();
    world::fixtures(&arena, fixture)
        .iter()
        .map(|it| it.json.to_string().replace("\"INPUT\"", &quoted))
        .collect()
}

/// The input is the Rego of a template.
pub fn rego(input: &[u8]) -> String {
    policies(filled(include_str!("../../fuzz/fixtures/rego.yaml"), input).concat().as_bytes())
}

/// The input is the location of mutators. Each runs alone, since few locations suit them all.
pub fn locations(input: &[u8]) -> String {
    let mutators = filled(include_str!("../../fuzz/fixtures/locations.yaml"), input);
    Vec::from_iter(mutators.iter().map(|it| policies(it.as_bytes()))).join("; ")
}
