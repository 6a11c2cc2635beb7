//! The two languages that exist only inside Gatekeeper's documents: Rego, and the locations of mutators.

use usher_core::json::Arena;

use super::documents::policies;
use super::world;

/// Each document of `fixture` has the word `INPUT` where the input belongs.
fn within(fixture: &str, input: &[u8]) -> String {
    let quoted = serde_json::Value::from(String::from_utf8_lossy(input)).to_string();
    let arena = Arena::new();
    let documents = world::fixtures(&arena, fixture)
        .into_iter()
        .map(|it| it.json.to_string().replace("\"INPUT\"", &quoted));
    policies(String::from_iter(documents).as_bytes())
}

/// The input is the Rego of a template.
pub fn rego(input: &[u8]) -> String {
    within(include_str!("../../fuzz/fixtures/rego.yaml"), input)
}

/// The input is the location of mutators.
pub fn locations(input: &[u8]) -> String {
    within(include_str!("../../fuzz/fixtures/locations.yaml"), input)
}
