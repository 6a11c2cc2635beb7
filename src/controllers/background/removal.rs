//! Deletes generated objects. Nothing else is ever deleted.

use std::time::Duration;

use serde_json::Value;

use super::generated::Verb;
use super::job::{Done, Job, Setback};
use super::place::{self, Maker};
use super::queue::Key;
use super::record::{Entry, Object};
use crate::cluster::{ApiError, Resource, text_at};

/// By then this job has stored that it leaves. If not, its next attempt asks again.
const HANDOVER: Duration = Duration::from_millis(50);

impl Job<'_> {
    /// An object that another trigger asks for too stays, and the entry waits until that has
    /// taken it over or is gone itself.
    pub async fn delete_all(&mut self, entry: &mut Entry) -> Done {
        self.make_room_for(entry.objects.len())?;
        let mut done = Ok(());
        for object in &entry.objects {
            let deleted = match (self.own(&entry.name, object).await, self.heir(object)) {
                (Ok(Some(_)), Some(heir)) => {
                    self.term.jobs.add(heir, HANDOVER);
                    entry.leaving = true;
                    Err(Setback::Early)
                }
                (Ok(own), _) => self.remove(own).await,
                (Err(error), _) => Err(error.into()),
            };
            done = done.and(deleted);
        }
        if done.is_err() {
            self.put(entry.clone());
        }
        done
    }

    pub async fn delete(&self, rule: &str, object: &Object) -> Done {
        self.remove(self.own(rule, object).await?).await
    }

    /// The job of another record that keeps the object.
    fn heir(&self, object: &Object) -> Option<Key> {
        let key = place::key(&object.reference);
        let keeps = |entry: &Entry| {
            let is_kept = entry.synchronized && !entry.idle && !entry.leaving;
            let has = |it: &Object| !it.wanted.is_empty() && place::key(&it.reference) == key;
            is_kept && entry.objects.iter().any(has)
        };
        let others = self.term.ledger.interested_in(&key).into_iter();
        others
            .filter(|it| it.metadata.name != self.record.metadata.name)
            .find(|it| it.policy() == self.record.policy() && it.status.rules.iter().any(keeps))
            .map(|it| it.job())
    }

    /// Only the very object that was made for this rule and trigger, and still says so.
    async fn own(
        &self,
        rule: &str,
        Object { reference, wanted, .. }: &Object,
    ) -> Result<Option<(Resource, Value)>, ApiError> {
        let Some(resource) = self.term.locate(reference, self.record.policy_name().0)? else {
            return Ok(None);
        };
        let live = self.term.install.cluster.find(&resource, &reference.name).await?;
        let own = Some(Maker {
            policy: self.record.policy(),
            rule: rule.to_owned(),
            trigger: self.record.spec.resource.uid.clone(),
        });
        // The creation of one that is only planned may have been the last act of a leader.
        let is_planned = reference.uid.is_empty() && wanted.is_empty();
        let live = live.filter(|live| {
            is_planned && Maker::vouched_for(live).is_some()
                || reference.uid == text_at(live, "/metadata/uid")
        });
        let live = live.filter(|live| Maker::of(live) == own && !place::is_ending(live));
        Ok(live.map(|live| (resource, live)))
    }

    async fn remove(&self, own: Option<(Resource, Value)>) -> Done {
        let Some((resource, live)) = own else { return Ok(()) };
        self.term.turn(&self.term.deletes, self.record.job().flow).await?;
        match self.term.install.cluster.delete(&resource, &live).await {
            Err(error) if error.code == Some(404) => {}
            Err(error) => return Err(error.into()),
            Ok(_) => {
                self.count(Verb::Delete);
                let policy = self.record.policy();
                let object = place::reference(&live).to_string();
                tracing::info!(policy, object, "deleted a generated object");
            }
        }
        Ok(())
    }
}
