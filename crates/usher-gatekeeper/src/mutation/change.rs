//! What a mutator does to the value at its location.

use usher_core::budget::Halt;
use usher_core::json::{Json, OwnedJson};
use usher_core::program::Context;
use usher_core::spec::Field;

use super::external::ExternalData;

/// The `parameters` of one of the four kinds.
pub enum Change {
    Assign(Assigned),
    /// Only where there is no value yet.
    AssignMetadata(Assigned),
    Merge(OwnedJson),
    Prune(OwnedJson),
    /// The domain, the path and the tag. One that is empty stays as it is.
    AssignImage([Box<str>; 3]),
}

/// The `assign` of a mutator.
pub enum Assigned {
    Value(OwnedJson),
    Name,
    Namespace,
    External(ExternalData),
}

/// Why a mutator has no result.
pub enum Fault {
    /// It needs this type where the object has another.
    Expected(&'static str),
    Halt(Halt),
}

impl From<Halt> for Fault {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl Assigned {
    fn read(field: &Field<'_>, is_for_metadata: bool) -> Self {
        if field.only(&["externalData", "fromMetadata", "value"]).members().len() != 1 {
            field.fail("exactly one of value, fromMetadata and externalData is required");
        }
        if field.get("externalData").is_set() {
            return Self::External(ExternalData::read(&field.get("externalData"), is_for_metadata));
        }
        let of_metadata = field.get("fromMetadata");
        if !of_metadata.is_set() {
            return Self::Value(OwnedJson::new(field.json.at("value")));
        }
        of_metadata.only(&["field"]).get("field").required_string();
        if of_metadata.get("field").one_of(&[("name", true), ("namespace", false)]) == Some(true) {
            Self::Name
        } else {
            Self::Namespace
        }
    }

    fn value<'a>(
        &'a self,
        cx: &Context<'a>,
        object: Json<'a>,
        present: Json<'a>,
    ) -> Result<Json<'a>, Fault> {
        Ok(match self {
            Self::External(data) => data.placeholder(cx, present)?,
            Self::Value(value) => value.get(),
            Self::Name => Json::String(object.at_path(&["metadata", "name"]).text()),
            Self::Namespace if cx.request.is_about_a_namespace() => Json::String(""),
            Self::Namespace => Json::String(cx.request.namespace),
        })
    }
}

/// The domain, the path, and the tag with any digest.
fn image_parts(image: &str) -> [&str; 3] {
    let is_domain = |(first, _): &(&str, &str)| first.contains(['.', ':']) || *first == "localhost";
    let (domain, rest) = image.split_once('/').filter(is_domain).unwrap_or(("", image));
    let (path, tag) = rest.split_at(rest.find([':', '@']).unwrap_or(rest.len()));
    [domain, path, tag]
}

impl Change {
    pub fn read(kind: &str, parameters: &Field<'_>) -> Self {
        match kind {
            "Assign" => Self::Assign(Assigned::read(
                &parameters.only(&["assign", "pathTests"]).get("assign"),
                false,
            )),
            "AssignMetadata" => {
                let assign = parameters.only(&["assign"]).get("assign");
                assign.get("value").string();
                Self::AssignMetadata(Assigned::read(&assign, true))
            }
            "ModifySet" => {
                let values = parameters
                    .only(&["operation", "pathTests", "values"])
                    .get("values")
                    .only(&["fromList"])
                    .get("fromList");
                values.items();
                let prunes =
                    parameters.get("operation").one_of(&[("merge", false), ("prune", true)])
                        == Some(true);
                (if prunes { Self::Prune } else { Self::Merge })(OwnedJson::new(values.json))
            }
            _ => Self::read_image(parameters),
        }
    }

    fn read_image(parameters: &Field<'_>) -> Self {
        parameters.only(&["assignDomain", "assignPath", "assignTag", "pathTests"]);
        let fields = ["assignDomain", "assignPath", "assignTag"].map(|key| parameters.get(key));
        let parts @ [domain, path, tag] =
            fields.each_ref().map(|field| field.string().unwrap_or_default());
        if parts.iter().all(|part| part.is_empty()) {
            parameters.fail("one of assignDomain, assignPath and assignTag is required");
        }
        // Each must be read back as that part, or the mutation would never end.
        let whole = format!(
            "{domain}{}{}{tag}",
            if domain.is_empty() { "" } else { "/" },
            if path.is_empty() { "a" } else { path }
        );
        let mut read_back = parts.iter().zip(image_parts(&whole)).zip(&fields);
        if let Some((_, field)) =
            read_back.rfind(|((given, found), _)| !given.is_empty() && *given != found)
        {
            field.fail("this is not such a part of an image; a tag starts with : or @, and only a domain has a dot before its first /");
        }
        Self::AssignImage(parts.map(Box::from))
    }

    /// What takes the place of `present`, which is null if there is none. Nothing if it stays.
    pub fn apply<'a>(
        &'a self,
        cx: &Context<'a>,
        object: Json<'a>,
        present: Json<'a>,
    ) -> Result<Option<Json<'a>>, Fault> {
        let list = |values: &OwnedJson| match present {
            Json::Null | Json::Array(_) => {
                (0..values.get().items().len()).try_for_each(|_| cx.budget.charge_for(present))?;
                Ok(present.items().to_vec())
            }
            _ => Err(Fault::Expected("a list")),
        };
        Ok(Some(match self {
            Self::AssignMetadata(_) if !present.is_null() => return Ok(None),
            Self::Prune(_) if present.is_null() => return Ok(None),
            Self::Assign(assigned) | Self::AssignMetadata(assigned) => {
                assigned.value(cx, object, present)?
            }
            Self::Merge(values) => {
                let mut items = list(values)?;
                for value in values.get().items() {
                    cx.budget.charge(items.len())?;
                    items.extend((!items.contains(value)).then_some(*value));
                }
                Json::array(cx.arena, &items)
            }
            Self::Prune(values) => {
                let mut items = list(values)?;
                items.retain(|item| !values.get().items().contains(item));
                Json::array(cx.arena, &items)
            }
            Self::AssignImage(given) => {
                let image = present
                    .as_str()
                    .or(present.is_null().then_some(""))
                    .ok_or(Fault::Expected("a string"))?;
                let mut parts = image_parts(image);
                for (part, given) in
                    parts.iter_mut().zip(given).filter(|(_, given)| !given.is_empty())
                {
                    *part = given;
                }
                let [domain, path, tag] = parts;
                Json::String(cx.format(format_args!(
                    "{domain}{}{path}{tag}",
                    if domain.is_empty() { "" } else { "/" }
                ))?)
            }
        }))
    }
}
