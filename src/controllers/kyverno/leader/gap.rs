//! Finds the triggers that came and went while no replica led, and that admission has missed too.
//! No list shows them any more, and the API server's history does.

use foldhash::HashSet;
use jiff::Timestamp;
use usher_core::discovery::Discovery;
use usher_kyverno::background::BackgroundRule;

use super::missed;
use crate::cluster::{ApiError, text_at};
use crate::controllers::kyverno::api::evaluate::Trigger;
use crate::controllers::kyverno::context::{Context, LeaderGap};
use crate::controllers::kyverno::decide::objects;
use crate::controllers::kyverno::decide::policies::ActivePolicy;
use crate::controllers::kyverno::record::generate_request;
use crate::controllers::kyverno::record::generate_request::NO_VERSION;

/// To be called once the records are listed, and before any job runs.
pub fn measure(cx: &Context<'_>) -> Option<LeaderGap> {
    let start = cx.install.last_led.send_replace(None).filter(|_| cx.record_store.is_stored())?;
    let mut recorded = HashSet::default();
    cx.record_store.each(|record| _ = recorded.insert(record.metadata.name.clone()));
    Some(LeaderGap { seconds: start.as_second()..Timestamp::now().as_second(), recorded })
}

/// `since` is when the policy came into force.
pub async fn sweep(
    cx: &Context<'_>,
    policy: &ActivePolicy,
    since: Timestamp,
    discovery: &Discovery,
) -> Result<(), ApiError> {
    let leader_gap = cx.leader_gap.get().and_then(Option::as_ref);
    let Some(leader_gap) = leader_gap.filter(|it| since.as_second() < it.seconds.end) else {
        return Ok(());
    };
    let tracked = &*policy.tracked;
    let outlives_trigger = |rule: &BackgroundRule| rule.catches_up() && !rule.is_synchronized();
    let mut staged = HashSet::default();
    for served in missed::trigger_resources(discovery, tracked, outlives_trigger) {
        let all = objects::kind_of(served, &tracked.policy.id.namespace);
        let resource = objects::resource(served, &all.namespace);
        let versions = cx.client.versions(&resource, &all, NO_VERSION).await?;
        for object in versions.iter().flatten() {
            let name = generate_request::name(&tracked.key, text_at(object, "/metadata/uid"));
            let created = text_at(object, "/metadata/creationTimestamp").parse::<Timestamp>();
            if created.is_ok_and(|at| leader_gap.seconds.contains(&at.as_second()))
                && !leader_gap.recorded.contains(&name)
                && !staged.contains(&name)
            {
                let trigger = Trigger { object, resource: &served.plural };
                staged.extend(missed::stage(cx, policy, trigger, served, None).await);
            }
        }
    }
    Ok(())
}
