//! Puts the triggers that this replica admits on record, before it answers.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{OnceCell, mpsc};
use tokio::task::JoinSet;

use super::attachment::MAX_INLINE_BYTES;
use super::generated::APPLIER;
use super::place::Maker;
use super::record::{NO_VERSION, Record, Request as Recorded, User};
use super::shares::Shares;
use super::{Shared, landing};
use crate::cluster::{ApiError, Resource, text_at};
use crate::controllers::{Loaded, Trouble, latest};
use crate::model::background::{Admitted, Duty, Recorder, Triggered};
use crate::model::json::{Arena, Json};
use crate::model::lookup::Need;
use crate::model::manifest::LAST_APPLIED;
use crate::model::reference::Reference;
use crate::model::request::{Operation, Request};
use crate::store;

const ROLES_TIME: Duration = Duration::from_secs(2);

struct Notary {
    shared: Arc<Shared>,
    /// To this replica's own jobs, where the cluster stores no records.
    outbox: mpsc::Sender<Record>,
    /// The user that usher is to the API server.
    username: OnceCell<String>,
    shares: Arc<Shares>,
    trouble: std::sync::Mutex<Trouble>,
}

pub fn start(
    shared: Arc<Shared>,
    outbox: mpsc::Sender<Record>,
    tasks: &mut JoinSet<()>,
) -> Arc<dyn Recorder> {
    let (shares, install) = (Arc::new(Shares::default()), Arc::clone(&shared.install));
    let followed = Arc::clone(&shares);
    crate::controllers::apart(tasks, async move || followed.follow(&install).await);
    let trouble = Trouble::new("record a trigger").into();
    Arc::new(Notary { shared, outbox, username: OnceCell::new(), shares, trouble })
}

impl Recorder for Notary {
    fn record(
        &self,
        admitted: Admitted,
    ) -> Pin<Box<dyn Future<Output = Result<(), String>> + Send + '_>> {
        Box::pin(async move {
            let recorded = self.record_all(&admitted).await.map_err(|error| error.message);
            self.trouble
                .lock()
                .ok()
                .and_then(|mut trouble| trouble.note(recorded.as_ref()).copied());
            recorded
        })
    }
}

impl Notary {
    async fn record_all(&self, admitted: &Admitted) -> Result<(), ApiError> {
        let request = Request::read(admitted.request.get()).map_err(|error| error.to_string())?;
        let loaded =
            latest(&self.shared.loaded).ok_or_else(|| "no policies are loaded".to_owned())?;
        let is_own = self.is_own(&request).await?;
        let mut by_policy = BTreeMap::<_, (_, _, Vec<_>)>::new();
        for Triggered { policy, rule, is_excluded } in &admitted.rules {
            let duties = store::duties(policy).iter().filter(|it| *it.rule == **rule);
            for duty in duties.filter(|duty| !(is_own && duty.skips_own)) {
                let known = by_policy.entry(policy.id.key());
                known.or_insert((policy, *is_excluded, Vec::new())).2.push(duty);
            }
        }
        if by_policy.is_empty() {
            return Ok(());
        }
        let user = self.user(&request, &loaded).await;
        let once = !request.subresource.is_empty()
            || !matches!(request.operation, Operation::Create | Operation::Update);
        let mut trigger = Reference::of(request.subject());
        if !request.subresource.is_empty() {
            (trigger.namespace, trigger.name) = (request.namespace.into(), request.name.into());
        }
        let replaced = request.old_object.at_path(&["metadata", "resourceVersion"]).as_str();
        let replaced = replaced.filter(|_| !request.changes_nothing());
        let parent =
            Maker::of(&json!({"metadata": request.subject().at("metadata")})).map(|it| it.record());
        // An eviction is asked for again and again until it is allowed, and happens once.
        let key = match request.subresource {
            "eviction" => format!("eviction of {}/{}", request.namespace, request.name),
            _ if once => request.uid.to_owned(),
            _ => trigger.uid.clone(),
        };
        let records = by_policy.into_values().filter(|(_, is_excluded, _)| !(once && *is_excluded));
        let records = records.map(|(policy, is_excluded, duties)| {
            let mut record = Record::new(&policy.id, trigger.clone(), &key);
            let is_update = request.operation == Operation::Update;
            let is_told_apart = |duty: &&Duty| {
                once || duty.reads.request || !duty.upkeep.is_some_and(|it| it.synchronized)
            };
            let changes = replaced.filter(|_| is_update && duties.iter().any(is_told_apart));
            let changes = changes.map(|_| landing::evidence_of(&request));
            let recorded = Recorded {
                changes: changes.unwrap_or_default(),
                own: is_own,
                excluded: is_excluded,
                rules: duties.iter().map(|duty| duty.rule.to_string()).collect(),
                user: user.clone(),
                ..Recorded::new(request.operation)
            };
            let spec = &mut record.spec;
            (spec.once, spec.context.user_info, spec.parent) =
                (once, user.clone(), parent.clone().unwrap_or_default());
            async move {
                // It must not take the place of a creation that waits.
                let replaced = match replaced {
                    None if is_excluded && is_update => return Ok(()),
                    replaced => replaced.unwrap_or(NO_VERSION),
                };
                if self.shared.store().is_some() {
                    self.shares.admit(&record).await?;
                }
                let review = |keep| review(&request, &duties, once, keep);
                let keeps_data =
                    !request.is_about_a_secret() || duties.iter().any(|it| it.reads.data);
                let whole = review(if keeps_data { Keep::All } else { Keep::Annotations });
                let mut recorded = Recorded { review: whole, ..recorded };
                if let Some(store) =
                    self.shared.store().filter(|_| recorded.review.len() > MAX_INLINE_BYTES)
                {
                    let whole = std::mem::replace(&mut recorded.review, review(Keep::Identity));
                    recorded
                        .attach(whole, (&record.metadata.name, replaced), &store, &self.shared)
                        .await?;
                }
                if request.is_about_a_secret() {
                    let keep =
                        if recorded.attachments.is_empty() { Keep::Labels } else { Keep::Identity };
                    recorded.seal(review(keep), &self.shared.key).await?;
                }
                record.spec.requests.insert(replaced.to_owned(), recorded);
                self.store(record, is_update && !once).await
            }
        });
        try_join_all(records).await.map(drop)
    }

    async fn store(&self, record: Record, may_exist: bool) -> Result<(), ApiError> {
        let Some(store) = self.shared.store() else {
            return Ok(self
                .outbox
                .try_send(record)
                .map_err(|_| "past the limit of 1000 waiting triggers".to_owned())?);
        };
        let spec = json!({"context": record.spec.context, "requests": record.spec.requests});
        let patch =
            json!({"metadata": record.metadata, "spec": spec, "status": {"state": "Pending"}});
        // The leader may create or delete it between any two calls.
        for exists in [may_exist, !may_exist].into_iter().cycle().take(4) {
            let written = match exists {
                true => self.shared.install.cluster.patch(&store, &patch).await.map(drop),
                false => self.shared.create(&store, &record).await.map(drop),
            };
            match written {
                Err(_) if self.shared.store().is_none() => {
                    return Box::pin(self.store(record, false)).await;
                }
                Err(error) if error.is_outdated() => {}
                written => return written,
            }
        }
        Err("its GenerateRequest keeps changing".to_owned().into())
    }

    /// On a laptop usher may share a user with its operator, whose writes are triggers.
    async fn is_own(&self, request: &Request<'_>) -> Result<bool, ApiError> {
        let ask = async || {
            let reviews = Resource::new("authentication.k8s.io", "v1", "selfsubjectreviews", "");
            let review = self.shared.install.cluster.create(&reviews, &json!({})).await?;
            Ok::<_, ApiError>(text_at(&review, "/status/userInfo/username").to_owned())
        };
        let username = self.username.get_or_try_init(ask).await?;
        let manager = request.json.at_path(&["options", "fieldManager"]).text();
        Ok(request.username() == username
            && (username.starts_with("system:serviceaccount:")
                || ["usher", APPLIER].contains(&manager)))
    }

    /// Without roles if they cannot be had. A rule that asks for them has just had them.
    async fn user(&self, request: &Request<'_>, loaded: &Loaded) -> User {
        let groups: Vec<_> = request.groups().collect();
        let need = Need::Roles {
            username: request.username(),
            groups: &groups,
            namespace: request.namespace,
        };
        let lookups = &self.shared.install.lookups;
        let roles = lookups.settle(&loaded.snapshot.library, ROLES_TIME, |_, _, lookup, _| {
            Ok(User::deserialize(json!(lookup.get(&need)?.unwrap_or_default())).unwrap_or_default())
        });
        let user_info = json!(request.user_info).as_object().cloned().unwrap_or_default();
        User { user_info, ..roles.await.unwrap_or_default() }
    }
}

/// What is kept of an object.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keep {
    All,
    /// Of a Secret, all but its data.
    Annotations,
    /// Not its annotations either, which may repeat the data.
    Labels,
    /// Only what tells which object it is.
    Identity,
}

/// As much of the request as the rules may need beside the stored trigger.
fn review(request: &Request<'_>, duties: &[&Duty], once: bool, keep: Keep) -> String {
    let arena = Arena::new();
    let pared = |object| pare(&arena, object, keep);
    let members = request.json.members().iter().filter_map(|&(key, value)| match key {
        "object" if once => Some((key, pared(value))),
        "oldObject" if once || duties.iter().any(|duty| duty.reads.old_object) => {
            Some((key, pared(value)))
        }
        "uid" | "options" | "dryRun" => Some((key, value)),
        "object" | "oldObject" | "userInfo" => None,
        _ => once.then_some((key, value)),
    });
    Json::Object(&Vec::from_iter(members)).to_string()
}

fn pare<'a>(arena: &'a Arena, object: Json<'a>, keep: Keep) -> Json<'a> {
    let Some(metadata) = object.get("metadata") else { return object };
    let mut metadata = metadata.without(arena, "managedFields");
    match keep {
        Keep::All => return object.with(arena, "metadata", metadata),
        Keep::Identity => {
            let only = |object: Json<'a>, keys: &[&str]| {
                let kept = object.members().iter().copied().filter(|(key, _)| keys.contains(key));
                Json::object(arena, &Vec::from_iter(kept))
            };
            let metadata = only(metadata, &["namespace", "name", "uid"]);
            return only(object, &["apiVersion", "kind"]).with(arena, "metadata", metadata);
        }
        Keep::Annotations => {}
        Keep::Labels => metadata = metadata.without(arena, "annotations"),
    }
    if let Some(annotations) = metadata.get("annotations") {
        let rest = annotations.without(arena, LAST_APPLIED);
        metadata = metadata.with(arena, "annotations", rest);
    }
    object.with(arena, "metadata", metadata).without(arena, "data").without(arena, "stringData")
}
