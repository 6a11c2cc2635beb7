//! The variable `images`. CEL's own parser of references spells the default registry and its paths otherwise.

use super::cel::{Cel, call, choose, concatenation, literal};
use super::types::Type;
use super::value::{Total, Value};
use super::{BY_HAND, Converted, refuse};

const REGISTRY: &str = "([^/]*[.:A-Z][^/]*|localhost)/";
pub const LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

/// `spec` is that of a Pod.
pub fn of_pod(spec: &Value, has_images: &Cel) -> Value {
    let list = |key| match spec.field(key).with_type(Type::Images) {
        list if has_images.is(true) => list,
        list => {
            Value { present: has_images.clone() & list.present.clone(), total: Total::None, ..list }
        }
    };
    let lists = LISTS.map(|key| (key.to_owned(), list(key)));
    Value::new(spec.get.clone(), Type::Record(lists.into(), None))
}

pub fn of_container(containers: &Value, name: Cel) -> Value {
    let container = match name {
        Cel::Field(container, key, _) if key == "name" && matches!(*container, Cel::Name(_)) => {
            *container
        }
        name => containers
            .get
            .clone()
            .each("filter", |it| it.field("name").equals(name))
            .at(literal(0), false),
    };
    Value::new(container.field("image"), Type::Image)
}

pub fn part(image: &Value, key: &str) -> Converted<Value> {
    let reference = || image.get.clone();
    let matches = |pattern: &str| reference().method("matches", [literal(pattern)]);
    let extract = |pattern: &str, default: Cel| {
        call("regex.extract", [reference(), literal(pattern)]).method("orValue", [default])
    };
    let registry = choose(
        matches(&format!("^{REGISTRY}")),
        reference().method("split", [literal("/")]).at(literal(0), false),
        literal("docker.io"),
    );
    let path = extract(&format!("^(?:{})?([^:@]+)", REGISTRY.replacen('(', "(?:", 1)), literal(""));
    let tag = extract(
        "^[^@]*:([^/:@]+)(?:@|$)",
        choose(reference().method("contains", [literal("@")]), literal(""), literal("latest")),
    );
    let get = match key {
        "registry" => registry,
        "path" => path,
        "name" => extract("([^/:@]+)(?::[^/@]*)?(?:@.*)?$", literal("")),
        "tag" => tag,
        "digest" => extract("@(.*)", literal("")),
        "referenceWithTag" => concatenation([registry, literal("/"), path, literal(":"), tag]),
        "reference" => {
            let with_tag = concatenation([literal(":"), tag]);
            concatenation([registry, literal("/"), path, extract("(@.*)", with_tag)])
        }
        _ => return refuse(format!("the {key} of an image has no equivalent"), BY_HAND),
    };
    Ok(Value { present: image.present.clone(), ..Value::text(get) })
}
