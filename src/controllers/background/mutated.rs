//! Writes the changes that a rule makes to existing objects, each of them once.

use serde_json::Value;
use usher_core::json::{Arena, Json};
use usher_core::reference::Reference;

use super::evaluate::{Verdict, Wanted};
use super::generated::{MAX_OBJECTS, Verb, over};
use super::job::{Done, Job, Setback, Task};
use super::place;
use super::record::{Entry, Object};
use crate::cluster::text_at;
use crate::controllers::events::Reason;

/// A rule may change the status too.
fn print(object: &Value) -> String {
    let arena = Arena::new();
    let status = Json::view(&arena, object.get("status").unwrap_or(&Value::Null));
    Json::Array(&[Json::String(&place::fingerprint(object)), status]).hex_digest()
}

impl Job<'_> {
    /// A patch that appends would do so again. So the result of each is noted before it is written,
    /// and a later attempt leaves alone what is done or has that result.
    pub async fn mutate(&mut self, task: Task<'_>, entry: &mut Entry, verdict: &Verdict) -> Done {
        let mut open = Vec::new();
        for wanted in &verdict.wanted {
            let Some(target) = &wanted.origin else { continue };
            let noted = entry.objects.iter().position(|it| it.reference == *target);
            let earlier = noted.and_then(|index| entry.objects.get(index));
            if earlier.is_some_and(|it| !it.stored.is_empty() || it.wanted == print(&wanted.before))
            {
                continue;
            }
            noted.map(|index| entry.objects.remove(index));
            if entry.objects.len() < MAX_OBJECTS {
                let reference = target.clone();
                let wanted = print(&wanted.object);
                entry.objects.push(Object { reference, wanted, ..Object::default() });
            }
            open.push((target, wanted, noted.is_none()));
        }
        if !open.is_empty() {
            self.put(entry.clone());
            self.save().await?;
        }
        let mut done = Ok(());
        for (target, wanted, is_first_attempt) in open {
            let changed = self.change(task, target, wanted).await;
            // Nothing was written. If the target has the result later, another trigger has made it.
            if is_first_attempt && matches!(changed, Err(Setback::Early)) {
                entry.objects.retain(|it| it.reference != *target);
            }
            for object in
                entry.objects.iter_mut().filter(|it| changed.is_ok() && it.reference == *target)
            {
                object.stored = object.wanted.clone();
            }
            done = done.and(changed);
        }
        done
    }

    async fn change(&self, task: Task<'_>, target: &Reference, wanted: &Wanted) -> Done {
        let resource = self.term.locate(target, self.record.policy_name().0)?;
        let is_stored = !text_at(&wanted.before, "/metadata/resourceVersion").is_empty();
        let is_it = text_at(&wanted.object, "/metadata/name") == target.name;
        let resource = resource.filter(|_| is_stored && is_it);
        let resource = resource.ok_or_else(|| {
            Setback::Failed(format!("{target} is no stored object, or would be renamed"))
        })?;
        let object = over(Some(&wanted.before), wanted.object.clone());
        self.term.turn(&self.term.writes, self.record.job().flow).await?;
        match self.term.install.cluster.update_part(&resource, &wanted.subresource, &object).await {
            Err(error) if error.is_gone() => {}
            Err(error) => return Err(error.into()),
            Ok(_) => {
                self.count(Verb::Mutate);
                self.tell(
                    task,
                    Reason::Applied,
                    "Resource Mutated",
                    target.clone(),
                    "resource mutated",
                );
            }
        }
        Ok(())
    }
}
