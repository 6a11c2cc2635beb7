//! What the tests of all crates share: values that are written as YAML or drawn from a seed, and
//! the place of the corpus.

#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "only tests run this")]

pub mod corpus;

use crate::json::{Arena, Json};

/// The value that `text` spells.
///
/// # Panics
///
/// If it is no YAML.
pub fn yaml<'a>(arena: &'a Arena, text: &str) -> Json<'a> {
    crate::manifest::parse_yaml(arena, arena.alloc_str(text)).unwrap()
}

/// A value with at most `depth` levels of lists and maps.
pub fn random<'a>(arena: &'a Arena, rng: &mut fastrand::Rng, depth: usize) -> Json<'a> {
    const TEXTS: [&str; 8] =
        ["", "a", "name", "a/b~c", "q\"\\\n\u{1}", "é😀", "0", "a rather long key of text"];
    match rng.usize(..if depth == 0 { 5 } else { 9 }) {
        0 => Json::Null,
        1 => Json::Bool(rng.bool()),
        2 => Json::Int(rng.i64(..) >> rng.u32(..64)),
        3 => Json::Float((rng.f64() - 0.5) * 10f64.powi(rng.i32(-30..30))),
        4 => Json::String(TEXTS[rng.usize(..TEXTS.len())]),
        5 | 6 => {
            let items: Vec<_> =
                (0..rng.usize(..5)).map(|_| random(arena, rng, depth - 1)).collect();
            Json::Array(arena.alloc_slice_copy(&items))
        }
        _ => (0..rng.usize(..5)).fold(Json::Object(&[]), |object, _| {
            object.with(arena, TEXTS[rng.usize(..TEXTS.len())], random(arena, rng, depth - 1))
        }),
    }
}
