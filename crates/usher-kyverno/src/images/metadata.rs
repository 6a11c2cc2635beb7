//! The manifest and the configuration of an image, in the three forms that policies see them in.

use usher_core::budget::Halt;
use usher_core::json::{Arena, Json};
use usher_core::lookup::Reuse;
use usher_core::program::Context;
use usher_expr::image::Reference;
use usher_images::question::Topic;

use super::{Registry, Unmet, Verdict, by_digest};

/// What a registry has for one reference.
pub struct Metadata<'a> {
    image: &'a str,
    reference: Reference<'a>,
    digest: &'a str,
    answer: Json<'a>,
}

impl<'a> Registry<'a> {
    /// A tag is resolved each time. What a digest holds cannot change.
    pub fn metadata(&self, image: &'a str) -> Result<Verdict<Metadata<'a>>, Halt> {
        let Some(reference) = Reference::parse(image) else {
            return Ok(Err(Unmet::Failure(format!("could not parse reference: {image}"))));
        };
        let digest = match self.digest(image, Reuse::Never)? {
            Ok(digest) => digest,
            Err(unmet) => return Ok(Err(unmet)),
        };
        let ask = |reuse| self.ask(&by_digest(image, digest), Topic::Metadata, reuse);
        let answer = match ask(Reuse::Any)? {
            Err(Unmet::Failure(_)) => ask(Reuse::Recent)?,
            answer => answer,
        };
        Ok(answer.map(|answer| Metadata { image, reference, digest, answer }))
    }
}

impl<'a> Metadata<'a> {
    /// The tag, also where a digest follows it.
    fn written_tag(&self) -> &'a str {
        let name = self.image.split('@').next().unwrap_or_default();
        name.rsplit_once(':')
            .map(|(_, tag)| tag)
            .filter(|tag| !tag.contains('/'))
            .unwrap_or_default()
    }

    fn with_names(
        &self,
        arena: &'a Arena,
        identifier: &str,
        tag: &str,
        more: &[(&'a str, Json<'a>)],
    ) -> Json<'a> {
        let Self { image, reference, digest, .. } = self;
        let (registry, repository) = (reference.registry, reference.path());
        let colon = if tag.is_empty() { "" } else { ":" };
        let names = [
            ("image", *image),
            ("resolvedImage", &format!("{registry}/{repository}{colon}{tag}@{digest}")),
            ("registry", registry),
            ("repository", &repository),
            ("identifier", identifier),
        ];
        let names = names.map(|(key, text)| (key, Json::String(arena.alloc_str(text))));
        Json::object(arena, &[&names[..], more].concat())
    }

    /// The value of an `imageRegistry` entry.
    pub fn for_rules(&self, cx: &Context<'a>) -> Json<'a> {
        let identifier = match (self.written_tag(), self.reference.digest) {
            ("", _) | (_, "") => self.reference.identifier().to_owned(),
            (tag, digest) => format!("{tag}@{digest}"),
        };
        let parts = [("manifestList", "index"), ("manifest", "manifest"), ("configData", "config")];
        self.with_names(
            cx.arena,
            &identifier,
            "",
            &parts.map(|(key, own)| (key, self.answer.at(own))),
        )
    }

    /// The result of `image.GetMetadata`. Upstream's types leave out what is empty.
    pub fn for_cel(&self, cx: &Context<'a>) -> Json<'a> {
        let arena = cx.arena;
        let without_empty = |json: Json<'a>| {
            let is_set = |(_, it): &&(&str, Json<'_>)| {
                !matches!(
                    it,
                    Json::Null
                        | Json::Bool(false)
                        | Json::String("")
                        | Json::Array([])
                        | Json::Object([])
                )
            };
            Json::object(arena, &Vec::from_iter(json.members().iter().filter(is_set).copied()))
        };
        let config = self.answer.at("config");
        let config = config.with(arena, "config", without_empty(config.at("config")));
        let tag = self.reference.tag;
        let more = [
            ("tag", Json::String(tag)),
            ("digest", Json::String(self.digest)),
            ("imageIndex", self.answer.at("index")),
        ];
        let more = [
            without_empty(Json::object(arena, &more)).members(),
            &[("manifest", self.answer.at("manifest")), ("config", config)],
        ]
        .concat();
        self.with_names(arena, self.reference.identifier(), tag, &more)
    }

    /// The result of `getImageData`: the same under the names of Go's fields, which are never missing.
    pub fn as_go_struct(&self, cx: &Context<'a>) -> Result<Json<'a>, Halt> {
        const TEXT: Json<'static> = Json::String("");
        const CONFIG: Json<'static> = Json::Object(&[
            ("Cmd", Json::Array(&[])),
            ("Entrypoint", Json::Array(&[])),
            ("Env", Json::Array(&[])),
            ("ExposedPorts", Json::Object(&[])),
            ("Labels", Json::Object(&[])),
            ("User", TEXT),
            ("Volumes", Json::Object(&[])),
            ("WorkingDir", TEXT),
        ]);
        const ZERO: Json<'static> = Json::Object(&[
            ("Tag", TEXT),
            ("Manifest", Json::Object(&[("Annotations", Json::Object(&[]))])),
            (
                "ConfigData",
                Json::Object(&[("Author", TEXT), ("Variant", TEXT), ("Config", CONFIG)]),
            ),
        ]);
        let data = self.for_cel(cx);
        cx.budget.charge_for(data)?;
        let data = data.with(cx.arena, "configData", data.at("config")).without(cx.arena, "config");
        // The index has no type of its own, and so keeps its names.
        let named = go_names(cx.arena, data.without(cx.arena, "imageIndex"));
        Ok(ZERO.overlaid(cx.arena, named).with(cx.arena, "ImageIndex", data.at("imageIndex")))
    }
}

fn go_names<'a>(arena: &'a Arena, json: Json<'a>) -> Json<'a> {
    let member = |&(key, value): &(&'a str, Json<'a>)| {
        let name = match key {
            "os" => "OS",
            "os.version" => "OSVersion",
            "rootfs" => "RootFS",
            "diff_ids" => "DiffIDs",
            "urls" => "URLs",
            _ => {
                let capitalized = |word: &str| {
                    let mut letters = word.chars();
                    String::from_iter(
                        letters.next().map(|it| it.to_ascii_uppercase()).into_iter().chain(letters),
                    )
                };
                arena.alloc_str(&String::from_iter(key.split('_').map(capitalized)))
            }
        };
        let is_map = matches!(name, "Annotations" | "Labels" | "ExposedPorts" | "Volumes");
        (name, if is_map { value } else { go_names(arena, value) })
    };
    match json {
        Json::Object(members) => Json::object(arena, &Vec::from_iter(members.iter().map(member))),
        Json::Array(items) => {
            Json::Array(arena.alloc_slice_fill_iter(items.iter().map(|it| go_names(arena, *it))))
        }
        other => other,
    }
}
