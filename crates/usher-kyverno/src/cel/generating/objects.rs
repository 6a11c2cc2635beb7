//! Makes writes of the objects that a GeneratingPolicy gives, with the labels by which Kyverno knows them.

use foldhash::HashMap;
use usher_core::json::Json;
use usher_core::manifest::Document;
use usher_core::outcome::{Status, Write};
use usher_core::policy::PolicyId;
use usher_expr::cel::ObjectTypes;
use usher_expr::names;

use crate::fault::Result;
use crate::generate::{copy, labelled, place, trigger_labels, without_server_fields};
use crate::judged::Judged;
use crate::objects::Kind;
use crate::variables::Scope;

/// What a policy has asked for so far.
#[derive(Default)]
pub struct Generated<'a> {
    writes: Vec<Write<'a>>,
    /// Their positions, by group, kind, namespace and name.
    positions: HashMap<[&'a str; 4], usize>,
    sources: Vec<Json<'a>>,
    /// A source that does not exist fails the policy, and holds up none of its other objects.
    lacks_source: bool,
}

impl<'a> Generated<'a> {
    /// `object` may be a list. One that an API server has stored is a source to copy. Of two objects with
    /// one name, the later counts.
    pub fn add(
        &mut self,
        scope: &Scope<'_, 'a>,
        (policy, types): (&PolicyId, &ObjectTypes),
        namespace: &'a str,
        object: Json<'a>,
    ) -> Result<()> {
        let arena = scope.cx().arena;
        let document = Document::unplaced(object);
        if object.is_null() {
            self.lacks_source = true;
            return Ok(());
        }
        if let Some(items) = object.get("items").filter(|_| document.kind().ends_with("List")) {
            return items
                .items()
                .iter()
                .try_for_each(|item| self.add(scope, (policy, types), namespace, *item));
        }
        if document.api_version().is_empty() || document.kind().is_empty() {
            return Err("each object needs an apiVersion and a kind".to_owned().into());
        }
        let kind = Kind::find(scope, document.api_version(), document.kind())?;
        let group = document.group_and_version().0;
        // Its author's rights were checked for these types.
        if scope.subject.confined_to.is_some() && !types.admits(group, kind.name, kind.resource) {
            return Err(format!("the policy does not name the kind {}", kind.name).into());
        }
        let namespace = if kind.namespaced == Some(false) { "" } else { namespace };
        let is_stored =
            ["uid", "resourceVersion"].iter().all(|key| !object.at("metadata").at(key).is_null());
        // An object is no copy of itself. One that the policy has generated for this trigger stays so.
        let is_itself = is_stored && document.namespace() == namespace;
        let label = |key| object.at_path(&["metadata", "labels", key]).text();
        let is_own = label("generate.kyverno.io/policy-name") == &*policy.name
            && label("generate.kyverno.io/trigger-uid")
                == scope.cx().object.at_path(&["metadata", "uid"]).text();
        if is_itself && !is_own {
            return Ok(());
        }
        let is_stored = is_stored && !is_itself;
        // A source may have been generated itself.
        let labels = object.at_path(&["metadata", "labels"]).members();
        let is_others = |(key, _): &(&str, _)| !key.starts_with("generate.kyverno.io/");
        let labels = Json::object(arena, &Vec::from_iter(labels.iter().copied().filter(is_others)));
        let body = object.with_path(arena, &["metadata", "labels"], labels);
        let body = if is_stored {
            copy(scope, body, namespace)
        } else {
            without_server_fields(scope, body, namespace)
        };
        let after = place(scope, &kind, body, namespace, document.name())?;
        let write = Write {
            before: Json::Null,
            after,
            origin: if is_stored { object } else { Json::Null },
            subresource: "",
        };
        let key = [group, kind.name, namespace, document.name()];
        let position = *self.positions.entry(key).or_insert(self.writes.len());
        match self.writes.get_mut(position) {
            Some(earlier) => *earlier = write,
            None => self.writes.push(write),
        }
        let sought = [
            ("namespace", Json::String(document.namespace())),
            ("name", Json::String(document.name())),
        ];
        let sought = Json::object(arena, &[("metadata", Json::object(arena, &sought))]);
        self.sources.extend(is_stored.then(|| kind.typed(scope, sought)));
        Ok(())
    }

    pub fn into_result(mut self, scope: &Scope<'_, 'a>, policy: &'a PolicyId) -> Judged<'a> {
        let cx = scope.cx();
        let name =
            Some(cx.request.object_name()).filter(|name| names::label_value(name).is_empty());
        let mut labels = trigger_labels(cx, policy).to_vec();
        labels.extend(name.map(|name| ("generate.kyverno.io/trigger-name", name)));
        let writes =
            self.writes.iter().map(|it| Write { after: labelled(scope, it.after, &labels), ..*it });
        let writes = cx.arena.alloc_slice_fill_iter(writes);
        if self.lacks_source {
            // Without sources, the leader goes on watching those that it knows, the lost one among them.
            let message = "failed to generate resources: source resource not found";
            return Judged::new(Status::Error, message).with(cx, |it| it.writes = writes);
        }
        self.sources.dedup();
        let sources = cx.arena.alloc_slice_copy(&self.sources);
        Judged::new(Status::Pass, "policy evaluated successfully")
            .with(cx, |it| (it.writes, it.sources) = (writes, sources))
    }
}
