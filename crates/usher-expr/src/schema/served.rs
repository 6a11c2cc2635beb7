//! Whether the kinds and resources that a policy names exist.
//!
//! Without a cluster, a name may be that of a CustomResourceDefinition which is not at hand. It is then
//! reported only if no definition can have it, or if it is a slip for a known name.

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::kinds::plural;
use usher_core::lookup::LookupQuery;
use usher_core::spec::{Field, Severity, did_you_mean, nearest};

use super::{BUILT_IN, Schemas, Shape, roots};
use crate::wildcard::{has_wildcard, matches};

/// Shorter names differ from each other by one letter, as `Rule` and `Role` do.
const MIN_MISSPELT_LENGTH: usize = 6;
const MAX_TYPES: usize = 64;

/// How a policy names a type of object.
#[derive(Clone, Copy)]
pub enum Named {
    /// As in `Deployment`.
    ByKind,
    /// As in `deployments`.
    ByResource,
}

/// A type of object as a policy writes it. Each part may hold wildcards.
#[derive(Clone)]
pub struct TypeName<'n> {
    /// It is in one of these.
    pub groups: Vec<&'n str>,
    /// And has one of these.
    pub versions: Vec<&'n str>,
    /// What `name` is.
    pub named: Named,
    /// The kind or the resource.
    pub name: &'n str,
    /// Empty for the object itself.
    pub subresource: &'n str,
}

/// One resource in one version.
#[derive(Clone)]
struct Served<'a> {
    group: &'a str,
    version: &'a str,
    kind: &'a str,
    resource: String,
    subresources: &'a [Json<'a>],
}

struct Catalog<'a> {
    resources: Vec<Served<'a>>,
    /// Whether a cluster has listed them.
    is_complete: bool,
}

impl<'n> TypeName<'n> {
    /// A kind in one group and version.
    pub fn of_kind(group: &'n str, version: &'n str, name: &'n str) -> Self {
        Self {
            groups: vec![group],
            versions: vec![version],
            named: Named::ByKind,
            name,
            subresource: "",
        }
    }

    fn name_of<'s>(&self, served: &'s Served<'_>) -> &'s str {
        match self.named {
            Named::ByKind => served.kind,
            Named::ByResource => &served.resource,
        }
    }

    fn has_group(&self, served: &Served<'_>) -> bool {
        self.groups.iter().any(|group| matches(group, served.group))
    }

    fn has_version(&self, served: &Served<'_>) -> bool {
        self.versions.iter().any(|version| matches(version, served.version))
    }

    fn is(&self, served: &Served<'_>) -> bool {
        self.name == self.name_of(served) && self.has_group(served)
    }

    fn subject(&self) -> String {
        let noun = match self.named {
            Named::ByKind => "kind",
            Named::ByResource => "resource",
        };
        let groups = Vec::from_iter(self.groups.iter().map(|group| group_title(group)));
        let is_any = self.groups.contains(&"*");
        let place = if is_any { String::new() } else { format!(" in {}", groups.join(" or ")) };
        format!("{noun} {}{place}", self.name)
    }
}

fn group_title(group: &str) -> String {
    if group.is_empty() { "the core group".to_owned() } else { format!("the group {group}") }
}

impl<'a> Schemas<'a> {
    fn catalog(self) -> Result<Catalog<'a>, Halt> {
        let answer = self.lookup.get(&LookupQuery::Resources { fresh: self.asks_cluster })?;
        let answer = answer.unwrap_or_default();
        let is_complete = answer.at("complete") == Json::Bool(true);
        let built_in = roots(BUILT_IN.get()).map(|(_, kind)| kind).filter(|_| !is_complete);
        let read = |json: Json<'a>| Served {
            group: json.at("group").text(),
            version: json.at("version").text(),
            kind: json.at("kind").text(),
            resource: json
                .at("resource")
                .as_str()
                .map_or_else(|| plural(json.at("kind").text()), str::to_owned),
            subresources: json.at("subresources").items(),
        };
        let resources = answer.at("resources").items().iter().copied().chain(built_in);
        Ok(Catalog { resources: resources.map(read).collect(), is_complete })
    }

    /// Warns at the field of each type that does not exist.
    pub fn check_exist(self, types: &[(TypeName<'_>, Field<'_>)]) -> Result<(), Halt> {
        let named = types.iter().filter(|(it, _)| !it.name.is_empty() && !has_wildcard(it.name));
        let named = Vec::from_iter(named.take(MAX_TYPES));
        if named.is_empty() {
            return Ok(());
        }
        let catalog = self.catalog()?;
        for (name, field) in named {
            if let Some(mistake) = catalog.mistake(name) {
                field.report(Severity::Warning, mistake);
            }
        }
        Ok(())
    }

    /// The shape of an object that has one of `types`. It is unknown if that of any of them is.
    pub fn shape_of<'n>(
        self,
        types: impl IntoIterator<Item = &'n TypeName<'n>>,
    ) -> Result<Shape<'a>, Halt> {
        let types = Vec::from_iter(types);
        if types.is_empty()
            || types.len() > MAX_TYPES
            || types.iter().any(|it| !it.subresource.is_empty())
        {
            return Ok(Shape::Unknown);
        }
        let catalog = self.catalog()?;
        let mut kinds = Vec::new();
        let mut schemas = Vec::new();
        for name in types {
            let mut served = Vec::from_iter(catalog.resources.iter().filter(|it| name.is(it)));
            served.sort_by_key(|it| it.group);
            served.dedup_by_key(|it| it.group);
            if served.is_empty() {
                return Ok(Shape::Unknown);
            }
            for (it, version) in
                served.iter().flat_map(|it| name.versions.iter().map(move |version| (it, version)))
            {
                let found = self.find([it.group, version, &it.resource])?;
                if found.is_empty() {
                    return Ok(Shape::Unknown);
                }
                schemas.extend(found);
                kinds.extend(Some(it.kind).filter(|kind| !kinds.contains(kind)));
            }
        }
        Ok(Shape::of_schemas(&kinds.join(" or "), schemas))
    }

    /// The shape of an object of any built-in kind.
    pub fn shape_of_built_in() -> Shape<'a> {
        Shape::of_schemas("", roots(BUILT_IN.get()).map(|(schema, _)| schema).collect())
    }
}

impl Catalog<'_> {
    fn mistake(&self, name: &TypeName<'_>) -> Option<String> {
        let served = Vec::from_iter(self.resources.iter().filter(|it| name.is(it)));
        match served.first() {
            None => self.missing(name),
            Some(_) if !self.is_complete => None,
            Some(preferred) if !served.iter().any(|it| name.has_version(it)) => Some(format!(
                "the cluster serves the {} as {}, and not as {}",
                name.subject(),
                preferred.version,
                name.versions.join(" or ")
            )),
            Some(_) => {
                let known = || served.iter().flat_map(|it| it.subresources).map(|it| it.text());
                let is_known = ["", "*"].contains(&name.subresource)
                    || known().any(|it| matches(name.subresource, it));
                let hint = did_you_mean(name.subresource, known());
                (!is_known)
                    .then(|| format!("{} has no subresource {}{hint}", name.name, name.subresource))
            }
        }
    }

    fn missing(&self, name: &TypeName<'_>) -> Option<String> {
        let is_prerelease = |version: &&str| version.contains("alpha") || version.contains("beta");
        if !self.is_complete && name.versions.iter().all(is_prerelease) {
            return None;
        }
        // The group of a CustomResourceDefinition has a dot.
        let is_built_in = |group: &&str| !group.contains('.') && !has_wildcard(group);
        let is_certain = self.is_complete || name.groups.iter().all(is_built_in);
        let is_like_a_group = |served: &&Served<'_>| {
            name.groups.iter().any(|group| {
                nearest(group.split('/').next().unwrap_or(group), [served.group]).is_some()
                    || roots(BUILT_IN.get()).any(|(_, kind)| kind.at("group").text() == *group)
            })
        };
        let mut namesakes = self.resources.iter().filter(|it| name.name_of(it) == name.name);
        let hint = match namesakes.find(|it| is_certain || is_like_a_group(it)) {
            Some(other) => Some(format!("; it is in {}", group_title(other.group))),
            None => self.meant(name, is_certain).map(|meant| format!("; did you mean {meant}?")),
        };
        let subject = name.subject();
        let hint = hint.or(is_certain.then(String::new))?;
        Some(if self.is_complete {
            format!("the cluster serves no {subject}{hint}")
        } else {
            format!("there is no {subject} among the built-in ones and the given definitions{hint}")
        })
    }

    /// The name that was most likely meant.
    fn meant(&self, name: &TypeName<'_>, is_certain: bool) -> Option<&str> {
        let in_group = || self.resources.iter().filter(|it| name.has_group(it));
        let in_other_form = |it: &&Served<'_>| {
            [it.kind, &it.resource].iter().any(|it| it.eq_ignore_ascii_case(name.name))
        };
        let letters = |word: &str| std::collections::BTreeSet::from_iter(word.chars());
        let is_slip = |known: &&str| {
            let differing = known.bytes().zip(name.name.bytes()).filter(|(a, b)| a != b).count();
            // `ResourceClass` and `ServiceClass` are other kinds than `ResourceClaim` and `DeviceClass`.
            let is_one_letter_off = match known.len().abs_diff(name.name.len()) {
                0 => differing == 1,
                difference => difference == 1 && known.bytes().next() == name.name.bytes().next(),
            };
            is_certain
                || known.len() >= MIN_MISSPELT_LENGTH && is_one_letter_off
                || letters(known) == letters(name.name)
        };
        let misspelt = || nearest(name.name, in_group().map(|it| name.name_of(it))).filter(is_slip);
        in_group().find(in_other_form).map(|it| name.name_of(it)).or_else(misspelt)
    }
}
