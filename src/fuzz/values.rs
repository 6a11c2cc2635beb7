//! The small syntaxes that requests and policies carry inside strings.

use std::cell::Cell;
use std::hint::black_box;

use usher_core::budget::{Budget, Halt};
use usher_core::json::{Arena, Json};
use usher_core::lookup::{Call, Destination, Lookup, LookupQuery};
use usher_expr::image::Image;
use usher_expr::quantity::{self, Quantity};
use usher_expr::regex::{self, Matcher, Regex};
use usher_expr::semver::{self, Version};
use usher_expr::time::layout;
use usher_expr::url::{self, Url};
use usher_expr::{api_path, duration, encoding, names, wildcard, x509};

use super::world;

/// The first byte names a syntax. The rest is one text, or two on a line each, or for X.509 DER.
pub fn values(input: &[u8]) -> String {
    let Some((syntax, bytes)) = input.split_first() else { return String::new() };
    let text = String::from_utf8_lossy(bytes);
    let (first, second) = text.split_once('\n').unwrap_or((&text, ""));
    match syntax {
        b'r' => regexes(first, second).unwrap_or_else(|halt| halt.to_string()),
        b'q' => quantities(first, second),
        b'v' => versions(first, second),
        b'd' => durations(first),
        b't' => times(first, second),
        b'u' => urls(first),
        b'i' => images(first),
        b'w' => wildcard::matches(first, second).to_string(),
        b'a' => api_paths(first),
        b'h' => hnc_selectors(first, second),
        b'n' => [names::label, names::subdomain, names::label_value, names::qualified_name]
            .map(|check| check(first).len().to_string())
            .join(" "),
        b'b' => encoding::decode_base64(&text).map_or_else(|error| error, |it| encoding::hex(&it)),
        b'c' => der("CERTIFICATE", bytes),
        b's' => der("CERTIFICATE REQUEST", bytes),
        b'p' => certificate(&text),
        _ => String::new(),
    }
}

/// The two engines must agree.
fn regexes(pattern: &str, text: &str) -> Result<String, Halt> {
    let budget = Budget::with_few_steps();
    let charge = |steps| budget.charge(steps);
    let small = Matcher::new(pattern);
    let full = match Regex::new(pattern, &charge)? {
        Ok(full) => full,
        Err(error) => return Ok(error.to_string()),
    };
    let found = full.is_match(text, &budget)?;
    if let Ok(small) = small {
        charge(small.cost(text))?;
        assert_eq!(small.is_match(text), found, "the engines disagree");
    }
    full.replace_all(text, text, true, &budget, &mut |piece| charge(piece.len()))?;
    if let Ok(tree) = Regex::parse(pattern, &charge)? {
        regex::sample(&tree, &[7], &Cell::new(0), &budget, &mut |piece| charge(piece.len()))?;
    }
    Ok(found.to_string())
}

fn quantities(first: &str, second: &str) -> String {
    let Some(a) = Quantity::parse(first) else { return quantity::mistake(first).to_owned() };
    assert_eq!(Quantity::from_bytes(&a.to_bytes()), Some(a));
    black_box((a.to_i64(), a.to_f64()));
    let Some(b) = Quantity::parse(second) else { return a.to_string() };
    assert_eq!(a.cmp(&b), b.cmp(&a).reverse());
    let results = [a.checked_add(b), a.checked_sub(b), a.checked_mul(b), a.checked_div(b)];
    results.map(|result| result.map_or("none".to_owned(), |result| result.to_string())).join(" ")
}

fn versions(first: &str, second: &str) -> String {
    let Some(a) = Version::parse(first) else { return semver::mistake(first) };
    if let Some(b) = Version::parse(second) {
        assert_eq!(a.cmp(&b), b.cmp(&a).reverse());
    }
    format!("{:?}", a.satisfies(second))
}

fn durations(text: &str) -> String {
    let Some(nanos) = duration::parse(text) else { return duration::mistake(text) };
    let written = duration::format(nanos);
    assert_eq!(duration::parse(&written), Some(nanos), "{written} reads back as another");
    written
}

fn times(layout: &str, text: &str) -> String {
    layout::parse(layout, text).map_or_else(
        |error| error,
        |time| format!("{time} {}", time.truncate(3_600_000_000_000).to_cron()),
    )
}

fn urls(text: &str) -> String {
    let url = Url::split(text);
    black_box((url::unescape(text).is_ok(), url::check_authority(text).is_ok()));
    let parts = (url.hostname(), url.escaped_path(), url.parameters().count());
    url::check_request(text).err().unwrap_or_else(|| format!("{parts:?}"))
}

fn images(text: &str) -> String {
    black_box(Image::parse(text, "registry.example:5000", false).is_ok());
    Image::parse(text, "docker.io", true).map_or_else(|error| error, |image| image.reference)
}

/// A path of the API server, with the selectors in its query.
fn api_paths(text: &str) -> String {
    let arena = Arena::new();
    black_box(api_path::check(text, Some("default")).is_ok());
    let path = match api_path::check(text, None) {
        Ok(path) => path,
        Err(error) => return error,
    };
    let call = Call { destination: Destination::ApiServer(&path), body: None };
    match world::LOCAL_OBJECTS.offline(&arena).get(&LookupQuery::Call(call)) {
        Ok(Ok(found)) => format!("{} items", found.at("items").items().len()),
        Ok(Err(error)) => error.to_owned(),
        Err(halt) => halt.to_string(),
    }
}

/// HNC reads the selectors of an object when its type is about to be propagated.
fn hnc_selectors(select: &str, tree: &str) -> String {
    let arena = Arena::new();
    let mut documents = world::fixtures(&arena, include_str!("../../fuzz/seeds/policies/hnc.yaml"));
    let annotations = [
        ("propagate.hnc.x-k8s.io/select", Json::String(select)),
        ("propagate.hnc.x-k8s.io/treeSelect", Json::String(tree)),
    ];
    for document in documents.iter_mut().filter(|document| document.kind() == "Secret") {
        let annotations = Json::object(&arena, &annotations);
        document.json = document.json.with_path(&arena, &["metadata", "annotations"], annotations);
    }
    let config = documents.remove(0).json;
    let snapshot = world::link(&documents);
    let request = world::creation(&arena, config);
    request
        .map(|it| world::admit(&snapshot, &snapshot.local_objects, &it, |_| {}))
        .unwrap_or_default()
}

fn der(label: &str, bytes: &[u8]) -> String {
    black_box(x509::not_after(bytes));
    certificate(&pem::encode(&pem::Pem::new(label, bytes)))
}

fn certificate(text: &str) -> String {
    match x509::decode(&Arena::new(), text) {
        Ok(record) => record.at_path(&["Subject", "CommonName"]).to_string(),
        Err(error) => error.to_owned(),
    }
}
