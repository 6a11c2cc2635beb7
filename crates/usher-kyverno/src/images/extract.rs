//! Finds the images of an object, and gives them as the variable `images`.

use std::cell::Cell;

use usher_core::json::{Arena, Json, pointer};
use usher_expr::image::Image;
use usher_expr::pod_controller::pod_path;

use crate::fault::{Explain, Result};
use crate::spec::{Extractor, Extractors};
use crate::variables::Scope;

/// One step of the way to an image.
#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// An image, and where it stands in its object.
pub struct FoundImage<'a> {
    /// Its list of containers, or the name of its extractor.
    list: &'a str,
    /// The name of its container. Absent where its pointer names it.
    key: Option<&'a str>,
    steps: Vec<Step<'a>>,
    /// The text of the field.
    pub written: &'a str,
    /// Whether `written` is the reference, so that another can take its place.
    pub is_plain: bool,
    pub image: Image,
    /// The `imagePullSecrets` nearest above it.
    pub pull_secrets: Json<'a>,
}

impl<'a> FoundImage<'a> {
    pub fn pointer(&self) -> String {
        let mut text = String::new();
        for step in &self.steps {
            match step {
                Step::Key(key) => text.extend(["/", &pointer::escape(key)]),
                Step::Index(index) => text.extend(["/", &index.to_string()]),
            }
        }
        text
    }

    /// Such as `spec.containers[0].image`.
    pub fn field(&self) -> String {
        let step = |step: &Step<'_>| match step {
            Step::Key(key) => format!(".{key}"),
            Step::Index(index) => format!("[{index}]"),
        };
        String::from_iter(self.steps.iter().map(step)).trim_start_matches('.').to_owned()
    }

    /// Its tag with `digest`.
    pub fn pinned(&self, digest: &str) -> String {
        format!("{}@{digest}", self.image.reference_with_tag)
    }

    /// `object` with `reference` in the place of this image.
    pub fn replace(&self, arena: &'a Arena, object: Json<'a>, reference: &str) -> Json<'a> {
        fn set<'a>(
            arena: &'a Arena,
            json: Json<'a>,
            steps: &[Step<'a>],
            value: Json<'a>,
        ) -> Json<'a> {
            match steps {
                [] => value,
                [Step::Key(key), rest @ ..] => {
                    json.with(arena, key, set(arena, json.at(key), rest, value))
                }
                [Step::Index(index), rest @ ..] => {
                    let items = arena.alloc_slice_copy(json.items());
                    items
                        .iter_mut()
                        .skip(*index)
                        .take(1)
                        .for_each(|item| *item = set(arena, *item, rest, value));
                    Json::Array(items)
                }
            }
        }
        set(arena, object, &self.steps, Json::String(arena.alloc_str(reference)))
    }

    /// Its parts, as the variables `images` and `image` have them.
    pub fn parts(&self, arena: &'a Arena, digest: &str) -> Json<'a> {
        let image = &self.image;
        let fields = [
            ("digest", digest),
            ("jsonPointer", &self.pointer()),
            ("name", &image.name),
            ("path", &image.path),
            ("reference", &image.reference),
            ("referenceWithTag", &image.reference_with_tag),
            ("registry", &image.registry),
            ("tag", &image.tag),
        ];
        let mut members = bumpalo::collections::Vec::with_capacity_in(fields.len(), arena);
        let present = fields.into_iter().filter(|(_, value)| !value.is_empty());
        members.extend(present.map(|(key, text)| (key, Json::String(arena.alloc_str(text)))));
        Json::Object(members.into_bump_slice())
    }
}

/// What one extractor looks for.
struct Sought<'s, 'a> {
    /// Gets the cause for the first image that is no valid reference.
    invalid: &'s Cell<Option<&'a str>>,
    list: &'a str,
    key: &'a str,
    value: &'a str,
    extractor: Option<&'a Extractor>,
    scope: &'s Scope<'s, 'a>,
}

impl<'a> Sought<'_, 'a> {
    fn walk(
        &self,
        json: Json<'a>,
        path: &[&'a str],
        steps: &mut Vec<Step<'a>>,
        mut pull_secrets: Json<'a>,
        found: &mut Vec<FoundImage<'a>>,
    ) -> Result<()> {
        self.scope.cx().budget.charge(1)?;
        pull_secrets = json.get("imagePullSecrets").unwrap_or(pull_secrets);
        let mut descend = |step, child, rest| {
            steps.push(step);
            let walked = self.walk(child, rest, steps, pull_secrets, found);
            steps.pop();
            walked
        };
        match (path, json) {
            (_, Json::Null) => Ok(()),
            (["*", rest @ ..], Json::Array(items)) => items
                .iter()
                .enumerate()
                .try_for_each(|(index, item)| descend(Step::Index(index), *item, rest)),
            (["*", rest @ ..], Json::Object(members)) => {
                members.iter().try_for_each(|(key, member)| descend(Step::Key(key), *member, rest))
            }
            ([key, rest @ ..], Json::Object(_)) => descend(Step::Key(key), json.at(key), rest),
            ([], Json::Object(_)) => {
                found.extend(self.read(json, steps, pull_secrets)?);
                Ok(())
            }
            _ => Err("invalid image config".to_owned().into()),
        }
    }

    /// Nothing if the image is missing, blank or invalid.
    fn read(
        &self,
        holder: Json<'a>,
        steps: &[Step<'a>],
        pull_secrets: Json<'a>,
    ) -> Result<Option<FoundImage<'a>>> {
        let config = self.scope.subject.config;
        let key = (!self.key.is_empty())
            .then(|| holder.at(self.key).as_str().ok_or_else(|| "invalid key".to_owned()));
        let key = key.transpose()?;
        let written = holder.at(self.value).text();
        if written.trim().is_empty() {
            return Ok(None);
        }
        let query = self.extractor.and_then(|extractor| extractor.query.as_ref());
        let reference = match query {
            None => written,
            Some(query) => {
                let result = query.search(self.scope, Json::String(written));
                let result =
                    result.during(format_args!("failed to apply jmespath {}", query.source))?;
                result.as_str().ok_or_else(|| {
                    format!(
                        "jmespath {} must produce a string, but produced {result}",
                        query.source
                    )
                })?
            }
        };
        self.scope.cx().budget.charge(200 + 8 * reference.len())?;
        let image =
            match Image::parse(reference, &config.default_registry, config.registry_mutation) {
                Ok(image) => image,
                Err(cause) => {
                    let cause = self
                        .scope
                        .cx()
                        .format(format_args!("invalid image '{reference}' ({cause})"))?;
                    self.invalid.update(|first| first.or(Some(cause)));
                    return Ok(None);
                }
            };
        // A mutation may have taken the reference from a Secret.
        let redactor = self.scope.cx().redactor;
        if redactor.is_secret(Json::String(written)) {
            let Image { registry, name, path, tag, digest, reference, reference_with_tag } = &image;
            let parts = [registry, name, path, tag, digest, reference, reference_with_tag];
            parts.into_iter().for_each(|part| {
                redactor.add_value(Json::String(self.scope.cx().arena.alloc_str(part)))
            });
        }
        let steps = [steps, &[Step::Key(self.value)]].concat();
        Ok(Some(FoundImage {
            list: self.list,
            key,
            steps,
            written,
            is_plain: query.is_none(),
            image,
            pull_secrets,
        }))
    }
}

/// Those that the rule's extractors find for the kind of the request, or else those of the containers.
/// Beside them, why the first that is no valid reference is none.
pub fn find_valid<'a>(
    scope: &Scope<'_, 'a>,
    object: Json<'a>,
) -> Result<(Vec<FoundImage<'a>>, Option<&'a str>)> {
    let invalid = &Cell::new(None);
    let kind = scope.cx().request.kind.name;
    let mut found = Vec::new();
    let mut walk = |sought: Sought<'_, 'a>, path: &[&'a str]| {
        sought.walk(object, path, &mut Vec::new(), Json::Null, &mut found)
    };
    let by_kind = scope.subject.extractors.map_or(&[][..], |Extractors(by_kind)| by_kind);
    if let Some((_, extractors)) = by_kind.iter().find(|(own, _)| **own == *kind) {
        for it in extractors {
            let sought = Sought {
                list: &it.name,
                key: &it.key,
                value: &it.value,
                extractor: Some(it),
                invalid,
                scope,
            };
            walk(sought, &Vec::from_iter(it.path.iter().map(|key| &**key)))?;
        }
    } else if let Some(template) = pod_path(kind) {
        for list in ["containers", "ephemeralContainers", "initContainers"] {
            if !object.at_path(template).at("spec").at(list).items().is_empty() {
                let sought =
                    Sought { list, key: "name", value: "image", extractor: None, invalid, scope };
                walk(sought, &[template, &["spec", list, "*"]].concat())?;
            }
        }
    }
    Ok((found, invalid.get()))
}

/// By list of containers and then by name. Absent where there is no image.
pub fn variable<'a>(scope: &Scope<'_, 'a>, object: Json<'a>) -> Result<Option<Json<'a>>> {
    let cx = scope.cx();
    let (mut found, invalid) = find_valid(scope, object)?;
    invalid.map_or(Ok(()), |cause| Err(cause.to_owned()))?;
    found.sort_by_key(|it| it.list);
    let member = |it: &FoundImage<'a>| {
        let parts = it.parts(cx.arena, &it.image.digest);
        if cx.redactor.is_secret(Json::String(it.written)) {
            let own = parts.members().iter().filter(|(key, _)| *key != "jsonPointer");
            own.for_each(|(_, part)| cx.redactor.add_value(*part));
        }
        (it.key.unwrap_or_else(|| parts.at("jsonPointer").text()), parts)
    };
    let of_list = |list: &[FoundImage<'a>]| {
        Some((list.first()?.list, Json::object(cx.arena, &Vec::from_iter(list.iter().map(member)))))
    };
    let lists = Vec::from_iter(found.chunk_by(|a, b| a.list == b.list).filter_map(of_list));
    Ok((!lists.is_empty()).then(|| Json::object(cx.arena, &lists)))
}
