//! Finds the triggers that came and went while no replica led, and that admission has missed too.
//! No list shows them any more, and the API server's history does.

use foldhash::HashSet;
use jiff::Timestamp;
use usher_core::discovery::Discovery;
use usher_kyverno::background::BackgroundRule;

use super::evaluate::Trigger;
use super::policies::InForce;
use super::{Term, place, record, sweep};
use crate::cluster::{ApiError, text_at};

/// The time before a term in which no replica led.
pub struct Vacancy {
    /// In seconds since 1970.
    seconds: std::ops::Range<i64>,
    /// The names of the records at its end. Their jobs see to those triggers.
    recorded: HashSet<String>,
}

impl Vacancy {
    /// To be asked once the records are listed, and before any job runs.
    pub fn before(term: &Term<'_>) -> Option<Self> {
        let start = term.install.last_led.send_replace(None).filter(|_| term.ledger.is_stored())?;
        let mut recorded = HashSet::default();
        term.ledger.each(|record| _ = recorded.insert(record.metadata.name.clone()));
        Some(Self { seconds: start.as_second()..Timestamp::now().as_second(), recorded })
    }
}

impl Term<'_> {
    /// `since` is when the policy came into force.
    pub async fn sweep_vacancy(
        &self,
        policy: &InForce,
        since: Timestamp,
        discovery: &Discovery,
    ) -> Result<(), ApiError> {
        let vacancy = self.vacancy.get().and_then(Option::as_ref);
        let Some(vacancy) = vacancy.filter(|it| since.as_second() < it.seconds.end) else {
            return Ok(());
        };
        let held = &*policy.held;
        let outlives_trigger = |background_rule: &BackgroundRule| {
            background_rule.catches_up() && !background_rule.is_synchronized()
        };
        let mut offered = HashSet::default();
        for served in sweep::trigger_resources(discovery, held, outlives_trigger) {
            let all = place::kind_of(served, &held.policy.id.namespace);
            let resource = place::resource(served, &all.namespace);
            let versions = self.versions(&resource, &all, record::NO_VERSION).await?;
            for object in versions.iter().flatten() {
                let name = record::name(&held.key, text_at(object, "/metadata/uid"));
                let created = text_at(object, "/metadata/creationTimestamp").parse::<Timestamp>();
                if created.is_ok_and(|at| vacancy.seconds.contains(&at.as_second()))
                    && !vacancy.recorded.contains(&name)
                    && !offered.contains(&name)
                {
                    let trigger = Trigger { object, resource: &served.plural };
                    offered.extend(self.consider(policy, trigger, served, None).await);
                }
            }
        }
        Ok(())
    }
}
