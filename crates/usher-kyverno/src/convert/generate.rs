//! The `generate` block of a rule, as calls of `generator.Apply`.

use usher_core::json::Json as Document;
use usher_core::kinds::split_api_version;

use super::cel::{self, Cel, EMPTY_MAP, all, call, literal};
use super::kinds::resolve;
use super::scope::{Scope, map_of};
use super::types::Type;
use super::value::Value;
use super::{BY_HAND, Converted, refuse};
use crate::kinds::KindSelector;
use crate::spec::{GeneratePattern, GenerateSource, Generation};

/// The members of a map that a rule spells out, but for `without`.
fn members(map: &Value, without: &[&str]) -> Converted<Vec<(Value, Value)>> {
    match &map.of_type {
        _ if map.present.is(false) => Ok(Vec::new()),
        Type::Record(members, None) => {
            let kept = members.iter().filter(|(key, _)| !without.contains(&&**key));
            Ok(kept.map(|(key, value)| (Value::text(literal(&**key)), value.clone())).collect())
        }
        _ => refuse("a variable gives the whole of generated data, or of its metadata", BY_HAND),
    }
}

impl Scope<'_> {
    pub fn generation(
        &self,
        generation: &Generation,
        definitions: &[Document<'_>],
    ) -> Converted<Vec<Cel>> {
        let mut calls = Vec::new();
        for (each, pattern) in &generation.patterns {
            calls.push(match each {
                None => self.generated(pattern, generation.synchronize, definitions)?,
                Some(each) => {
                    let elements = self.elements(each)?;
                    let applies = elements.scope.conditions(&each.preconditions)?.get;
                    elements.all(
                        !applies
                            | elements.scope.generated(
                                pattern,
                                generation.synchronize,
                                definitions,
                            )?,
                    )
                }
            });
        }
        Ok(calls)
    }

    fn source_collection(
        &self,
        api_version: &str,
        kind: &str,
        namespace: Cel,
        definitions: &[Document<'_>],
    ) -> Converted<Vec<Cel>> {
        let (group, version) =
            if api_version.is_empty() { ("*", "*") } else { split_api_version(api_version) };
        match &resolve(
            &KindSelector::of(group, version, kind, ""),
            definitions,
            &mut self.shared.notes.borrow_mut(),
        )[..]
        {
            [only] if !only.api_version().contains('*') => {
                Ok(self.collection(literal(only.api_version()), literal(&*only.name), namespace))
            }
            _ => refuse(format!("the apiVersion of {kind} is not known"), "Write it out."),
        }
    }

    /// A copy of `source` with another name.
    fn renamed(&self, source: Cel, name: Cel) -> Cel {
        let source = if source.is_in_loop() {
            source.dynamic()
        } else {
            self.shared.variable("source", source.dynamic())
        };
        let kept = |key| {
            (
                literal(key),
                source
                    .clone()
                    .field("metadata")
                    .at(literal(key), true)
                    .method("orValue", [EMPTY_MAP]),
            )
        };
        let metadata = cel::map([(literal("name"), name), kept("labels"), kept("annotations")]);
        let [key, value] = [Cel::item(), Cel::item()];
        let member =
            cel::choose(key.clone().equals(literal("metadata")), metadata.dynamic(), value.clone());
        source.bound("transformMap", &[&key, &value], vec![member])
    }

    fn generated(
        &self,
        pattern: &GeneratePattern,
        synchronizes: bool,
        definitions: &[Document<'_>],
    ) -> Converted<Cel> {
        let [api_version, kind, namespace, name] =
            [&pattern.api_version, &pattern.kind, &pattern.namespace, &pattern.name]
                .map(|it| self.text(it));
        let (api_version, kind, namespace, name) = (api_version?, kind?, namespace?, name?);
        let apply = |objects: Cel| {
            call(
                "generator.Apply",
                self.shared
                    .namespace
                    .is_none()
                    .then(|| namespace.get.clone())
                    .into_iter()
                    .chain([objects]),
            )
        };
        let one = |object: Cel| apply(Cel::List(vec![object.dynamic()]));
        let word = |text: &str| Value::text(literal(text));
        match &pattern.source {
            GenerateSource::Data(data) => {
                let data = self.tree(data)?;
                let api_version = if api_version.get.text() == Some("") {
                    data.field("apiVersion").or_constant(&"v1".into())
                } else {
                    api_version
                };
                let metadata = [
                    vec![(word("name"), name)],
                    members(&data.field("metadata"), &["name", "namespace"])?,
                ]
                .concat();
                let head = vec![
                    (word("apiVersion"), api_version),
                    (word("kind"), kind.clone()),
                    (word("metadata"), map_of(metadata)),
                ];
                let object =
                    map_of([head, members(&data, &["apiVersion", "kind", "metadata"])?].concat())
                        .get;
                let wanted = kind.get.text().map_or("generated".to_owned(), |it| {
                    it.get(..1).unwrap_or_default().to_lowercase() + it.get(1..).unwrap_or_default()
                });
                Ok(one(if object.is_in_loop() {
                    object
                } else {
                    self.shared.variable(&wanted, object)
                }))
            }
            GenerateSource::Clone(source) => {
                let source = self.tree(source)?;
                let (Some(api_version), Some(kind)) = (api_version.get.text(), kind.get.text())
                else {
                    return refuse("a variable gives the kind to clone", BY_HAND);
                };
                let source_name = source.field("name").as_text();
                if source_name != name.get && synchronizes {
                    return refuse(
                        "a GeneratingPolicy cannot give a synchronized copy another name",
                        "Give the source the copy's name, or keep this rule as it is.",
                    );
                }
                let collection = self.source_collection(
                    api_version,
                    kind,
                    source.field("namespace").or(literal("")),
                    definitions,
                )?;
                let found = call("resource.Get", [collection, vec![source_name.clone()]].concat());
                Ok(one(if source_name == name.get { found } else { self.renamed(found, name.get) }))
            }
            GenerateSource::CloneList(source) => {
                let source = self.tree(source)?;
                let (Some(kinds), true) = (
                    source.field("kinds").known(),
                    source.path(&["selector", "matchExpressions"]).present.is(false),
                ) else {
                    return refuse(
                        "a list of sources can be selected only by fixed kinds and by matchLabels",
                        BY_HAND,
                    );
                };
                let labels = Some(source.path(&["selector", "matchLabels"]).or(EMPTY_MAP))
                    .filter(|it| *it != EMPTY_MAP);
                let copies = |written: &str| {
                    let (api_version, kind) = written.rsplit_once('/').unwrap_or(("", written));
                    let collection = self.source_collection(
                        api_version,
                        kind,
                        source.field("namespace").or(literal("")),
                        definitions,
                    )?;
                    Ok(apply(cel::list([call(
                        "resource.List",
                        collection.into_iter().chain(labels.clone()),
                    )])))
                };
                Ok(all(kinds
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|it| it.as_str())
                    .map(copies)
                    .collect::<Converted<Vec<_>>>()?))
            }
        }
    }
}
