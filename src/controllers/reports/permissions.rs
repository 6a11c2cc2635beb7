//! Whether usher may read the resources that each of Kyverno's CEL policies is scanned on. Their
//! status says so in the condition `RBACPermissionsGranted`.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use usher_core::policy::PolicyId;
use usher_core::program::{Name, Target};

use super::MIN_INTERVAL;
use super::plan::Plan;
use crate::cluster::Resource;
use crate::controllers::install::Install;
use crate::controllers::rate_limiter::RateLimiter;
use crate::controllers::wakeup::Wakeup;
use crate::controllers::{FailureLog, Latest, latest};

const READY: &str = "Policy is ready for reporting.";
const VERBS: [&str; 3] = ["get", "list", "watch"];
/// How long an answer is believed. A refusal is soon asked about again, since someone may be at it.
const GRANTED: Duration = Duration::from_secs(300);
const REFUSED: Duration = Duration::from_secs(10);
const REVIEWS_PER_SECOND: u32 = 50;
/// How many targets of one policy are reviewed.
const MAX_TARGETS: usize = 32;

/// The verb, the group, the resource and the subresource.
type Access = (&'static str, [String; 3]);

/// The permissions that usher lacks to scan for each policy.
#[derive(Default)]
pub struct Permissions {
    /// It keeps the addresses below from being used again. Absent if reports are off.
    plan: Option<Arc<Plan>>,
    /// By the address of each policy that was looked at.
    missing: HashMap<usize, Vec<String>>,
}

impl Permissions {
    /// Whether all is granted, and the message. Absent until that is known.
    pub fn of(&self, policy: &Arc<PolicyId>) -> Option<(bool, String)> {
        // Its results are reported as it runs.
        if policy.kind.ends_with("GeneratingPolicy") {
            return Some((true, READY.to_owned()));
        }
        if self.plan.is_none() || policy.profile.reporting.scanned.is_none() {
            let message = "Background scanning disabled; reporting permissions not required.";
            return Some((true, message.to_owned()));
        }
        Some(match self.missing.get(&policy.address())?.join("; ") {
            none if none.is_empty() => (true, READY.to_owned()),
            some => {
                (false, format!("Policy is not ready for reporting, missing permissions: {some}."))
            }
        })
    }
}

pub fn start(
    install: &Arc<Install>,
    plan: Latest<Plan>,
    tasks: &mut JoinSet<()>,
) -> Latest<Permissions> {
    let is_on = install.options.reports.is_on();
    let (sender, permissions) = watch::channel((!is_on).then(Arc::default));
    let mut reviewer = AccessReviewer {
        install: Arc::clone(install),
        answers: HashMap::default(),
        limiter: RateLimiter::new(REVIEWS_PER_SECOND, REVIEWS_PER_SECOND),
        failure_log: FailureLog::new("review its own permissions"),
    };
    let mut wakeup = Wakeup::new(MIN_INTERVAL).on(&plan).on(&install.is_leader.subscribe());
    tasks.spawn(async move {
        loop {
            let expiry = reviewer.answers.values().map(|(_, until)| *until).min();
            wakeup.wait(expiry.filter(|_| reviewer.install.leads())).await;
            let Some(plan) = latest(&plan).filter(|_| reviewer.install.leads()) else { continue };
            let count = reviewer.answers.len();
            reviewer.answers.retain(|_, (_, until)| Instant::now() < *until);
            let is_of_plan =
                |it: &Arc<Permissions>| it.plan.as_ref().is_some_and(|it| Arc::ptr_eq(it, &plan));
            if reviewer.answers.len() < count || !sender.borrow().as_ref().is_some_and(is_of_plan) {
                sender.send_replace(Some(Arc::new(reviewer.permissions(plan).await)));
            }
        }
    });
    permissions
}

/// Sends SelfSubjectAccessReviews, and caches their answers.
struct AccessReviewer {
    install: Arc<Install>,
    answers: HashMap<Access, (bool, Instant)>,
    limiter: RateLimiter,
    failure_log: FailureLog,
}

impl AccessReviewer {
    async fn permissions(&mut self, plan: Arc<Plan>) -> Permissions {
        let ids = plan.snapshot.policies.iter().map(|policy| (policy.id.address(), Vec::new()));
        let mut missing: HashMap<_, Vec<String>> = ids.collect();
        for program in plan.snapshot.programs() {
            if program.policy.profile.reference.group() != "policies.kyverno.io" {
                continue;
            }
            for target in program.targets.iter().take(MAX_TARGETS) {
                let found = self.missing_for(target).await;
                missing.entry(program.policy.address()).or_default().extend(found);
            }
        }
        Permissions { plan: Some(plan), missing }
    }

    /// The missing permissions for one target, in Kyverno's words.
    async fn missing_for(&mut self, target: &Target) -> Vec<String> {
        let names = [&target.group, &target.version, &target.resource, &target.subresource];
        let [group, version, resource, subresource] = names.map(|name| match name {
            Name::Is(name) => name.to_string(),
            Name::Any | Name::NotEmpty => "*".to_owned(),
        });
        let slash = if subresource.is_empty() { "" } else { "/" };
        let mut missing = Vec::new();
        for verb in VERBS {
            if !self.may((verb, [&group, &resource, &subresource].map(String::clone))).await {
                missing.push(format!(
                    "{verb} {group}/{version}, Resource={resource}{slash}{subresource}: "
                ));
            }
        }
        missing
    }

    /// A review that fails shows nothing to be missing.
    async fn may(&mut self, access: Access) -> bool {
        if let Some((is_allowed, _)) = self.answers.get(&access) {
            return *is_allowed;
        }
        let [group, resource, subresource] = access.1.clone().map(Some);
        let verb = Some(access.0.to_owned());
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes =
            Some(ResourceAttributes { verb, group, resource, subresource, ..Default::default() });
        let reviews = Resource::new("authorization.k8s.io", "v1", "selfsubjectaccessreviews", "");
        self.limiter.wait().await;
        let answer =
            self.failure_log.check(self.install.cluster.create(&reviews, &json!(review)).await);
        let is_allowed = answer.map(|it| it.pointer("/status/allowed") == Some(&json!(true)));
        let until = Instant::now() + if is_allowed == Some(true) { GRANTED } else { REFUSED };
        self.answers.entry(access).or_insert((is_allowed != Some(false), until)).0
    }
}
