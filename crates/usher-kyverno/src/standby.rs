//! Mutations that are made only while Kyverno is not asked for them, so that none is made twice.
//!
//! The API server calls a webhook only once it is stored. So a registration that is read during a
//! request shows any webhook that the request can go to, unless it was removed a moment ago.

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::lookup::{Call, Destination, LookupQuery};
use usher_core::outcome::{Outcome, Status};
use usher_core::program::{Context, Evaluate};

use crate::takeover::{KYVERNO_MUTATING, KyvernoWebhook, Mutator};

const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
const CHANGING: &str =
    "mutation is passing between Kyverno and usher, and this one must not be made twice; try again";

/// Runs mutations only while Kyverno's mutating webhook is not registered.
pub struct Standby {
    pub kyverno_webhook: Arc<KyvernoWebhook>,
    pub mutations: Box<dyn Evaluate>,
}

impl Evaluate for Standby {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let mut found = Vec::new();
        self.mutations.evaluate(cx, &mut found)?;
        let has_effect = |it: &&Outcome<'_>| {
            it.mutated.is_some() || matches!(it.status, Status::Fail | Status::Error)
        };
        let Some(&last) = found.iter().rfind(has_effect) else { return Ok(()) };
        let path = format!("{CONFIGURATIONS}?fieldSelector=metadata.name={KYVERNO_MUTATING}");
        let call = Call { destination: Destination::ApiServer(&path), body: None };
        let mutator = cx.lookup.get(&LookupQuery::Call(call))?.map_or(Mutator::Changing, |list| {
            self.kyverno_webhook
                .observe(list.at("items").items().first().copied().unwrap_or_default());
            self.kyverno_webhook.mutator()
        });
        if mutator == Mutator::Changing
            && let Some(object) = found.iter().rev().find_map(|outcome| outcome.mutated)
        {
            let mut again = Vec::new();
            self.mutations.evaluate(&Context { object, ..*cx }, &mut again)?;
            if again.iter().any(|outcome| outcome.mutated.is_some_and(|it| it != object)) {
                found = vec![Outcome {
                    status: Status::Error,
                    message: CHANGING,
                    mutated: None,
                    ..last
                }];
            }
        }
        outcomes.extend(found.into_iter().filter(|_| mutator != Mutator::Kyverno));
        Ok(())
    }

    fn runs_last(&self) -> bool {
        self.mutations.runs_last()
    }
}
