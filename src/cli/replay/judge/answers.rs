//! The lookups of one record: from the documents given, else from the record. Anything else halts
//! the policy that asks, since a made-up answer could allow what the real one would deny.

use std::cell::Cell;

use usher_core::budget::Halt;
use usher_core::json::{Arena, Json};
use usher_core::kinds::{CLUSTER_SCOPED, NAMESPACED};
use usher_core::lookup::{Found, Lookup, LookupQuery};
use usher_core::redact::secrets_in;
use usher_engine::local_objects::LocalObjects;

/// Answers lookups from the files given and from what the record holds.
pub struct Answers<'a> {
    arena: &'a Arena,
    local_objects: &'a LocalObjects,
    recorded: &'a [Json<'a>],
    /// Whether the policy that runs can do with a Secret whose data is redacted.
    pub(super) takes_redacted: Cell<bool>,
    pub(super) missing: Cell<Option<Missing>>,
    /// Whether any answer may not be the one that the server had.
    pub(super) used_documents: Cell<bool>,
    /// Whether one of those may hold a Secret.
    pub(super) gave_secret: Cell<bool>,
}

/// A lookup that neither has an answer for.
pub struct Missing {
    pub what: String,
    /// Whether the server had it, and only kept it out of the log.
    pub is_withheld: bool,
}

fn is_redacted(entry: Json<'_>) -> bool {
    entry.at("redacted") == Json::Bool(true)
}

impl<'a> Answers<'a> {
    pub fn new(
        arena: &'a Arena,
        local_objects: &'a LocalObjects,
        recorded: &'a [Json<'a>],
    ) -> Self {
        let (takes_redacted, missing, used_documents, gave_secret) = Default::default();
        Self {
            arena,
            local_objects,
            recorded,
            takes_redacted,
            missing,
            used_documents,
            gave_secret,
        }
    }

    /// For a reader who is shown that the data is redacted.
    pub fn with_redacted(self) -> Self {
        Self { takes_redacted: true.into(), ..self }
    }

    fn recorded(&self, query: &LookupQuery<'_>) -> Option<Json<'a>> {
        self.recorded.first()?;
        let key = query.to_string();
        self.recorded.iter().copied().find(|entry| entry.at("need").text() == key)
    }

    fn read(&self, query: &LookupQuery<'_>, entry: Json<'a>) -> Result<Found<'a>, Halt> {
        if let Some(cause) = entry.at("error").as_str() {
            return Ok(Err(cause));
        }
        let is_secret = matches!(entry.at("value").at("kind").text(), "Secret" | "SecretList");
        let is_useless = is_redacted(entry) && !(is_secret && self.takes_redacted.get());
        match entry.get("value") {
            Some(_) if is_useless => self.miss(format!("{query}, whose data is redacted"), true),
            Some(value) => Ok(Ok(value)),
            None if entry.at("omitted").text() == "secret" => {
                self.miss(format!("{query}, whose data is redacted"), true)
            }
            None => self.miss(format!("{query}, which was too large for the log"), true),
        }
    }

    fn miss(&self, what: String, is_withheld: bool) -> Result<Found<'a>, Halt> {
        self.missing.set(Some(Missing { what, is_withheld }));
        Err(Halt::Suspended)
    }

    /// What follows from another answer of the record, or from what every cluster serves.
    fn infer(&self, query: &LookupQuery<'_>) -> Option<Json<'a>> {
        let offline = &*self.arena.alloc(self.local_objects.offline(self.arena));
        let ask = |query| offline.get(&query).ok()?.ok().filter(|found| !found.is_null());
        match *query {
            LookupQuery::NamespaceLabels(name) => {
                let group = "";
                let version = "v1";
                let resource = "namespaces";
                let namespace = "";
                let whole = LookupQuery::Object { group, version, resource, namespace, name };
                self.recorded(&whole)?.at("value").at("metadata").get("labels")
            }
            LookupQuery::ResourceOf { group, kind, .. } => {
                let mut built_in = NAMESPACED.iter().chain(CLUSTER_SCOPED);
                let is_known = built_in.any(|(of, kinds)| *of == group && kinds.contains(&kind));
                ask(if is_known { *query } else { LookupQuery::Served { group, resource: kind } })?;
                ask(*query)
            }
            LookupQuery::KindOf { group, resource, .. } => {
                ask(LookupQuery::Served { group, resource })?.get("kind")
            }
            LookupQuery::Served { .. } | LookupQuery::Resources { .. } => ask(*query),
            LookupQuery::Listed(table, _)
            | LookupQuery::Watched(table)
            | LookupQuery::WatchedRow { table, .. } => {
                self.local_objects.of_kind(table.kind).next()?;
                offline.get(query).ok()?.ok()
            }
            LookupQuery::Synced(synced) => {
                self.local_objects.of_kind(synced.kind).next()?;
                ask(*query)
            }
            LookupQuery::Exemption { namespace, label } => {
                let of_labels = LookupQuery::NamespaceLabels(namespace);
                let recorded = self.recorded(&of_labels).map(|entry| entry.at("value"));
                let labels = recorded.or_else(|| self.infer(&of_labels)).unwrap_or_default();
                Some(Json::Bool(labels.get(label).is_some()))
            }
            _ => None,
        }
    }

    /// The roles from the bindings given add to those of the cluster, as they do in the server.
    fn all_roles(&self, given: Json<'a>, recorded: Json<'a>) -> Json<'a> {
        let lists = ["roles", "clusterRoles"].map(|key| {
            let mut names = recorded.at(key).items().to_vec();
            names.extend(
                given.at(key).items().iter().filter(|it| !recorded.at(key).items().contains(it)),
            );
            (key, Json::array(self.arena, &names))
        });
        Json::object(self.arena, &lists)
    }
}

impl Lookup for Answers<'_> {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        let given = self.local_objects.answer(self.arena, query);
        self.used_documents.update(|used| used || given.is_some());
        self.gave_secret
            .update(|gave| gave || given.is_some_and(|it| !secrets_in(Some(query), it).is_empty()));
        // That the documents hold none of a list says nothing about the cluster.
        let is_empty =
            |list: Json<'_>| matches!(list.get("items").unwrap_or(list), Json::Array([]));
        let is_roles = matches!(query, LookupQuery::Roles { .. });
        if let Some(found) = given.filter(|found| !is_empty(*found) && !is_roles) {
            return Ok(Ok(found));
        }
        match (self.recorded(query), given) {
            (Some(entry), Some(given)) if is_roles => {
                Ok(Ok(self.all_roles(given, entry.at("value"))))
            }
            (Some(entry), _) => self.read(query, entry),
            (None, _) => match given.or_else(|| self.infer(query)) {
                Some(found) => Ok(Ok(found)),
                None => {
                    // The key of an answer loses the credentials in its URL.
                    let is_hidden = |it: &Json<'_>| {
                        is_redacted(*it) && it.at("need").text().contains("redacted")
                    };
                    self.miss(query.to_string(), self.recorded.iter().any(is_hidden))
                }
            },
        }
    }
}
