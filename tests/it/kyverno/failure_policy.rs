//! A policy's own timeout, and the setting that makes every policy fail open.

use serde_json::{Value, json};

use super::{pod, policy};
use crate::support::review::Review;
use crate::support::service::Service;
use crate::support::usher::Usher;
use crate::support::wait;

fn calling(url: &str) -> Value {
    policy("p", &format!("{{context: [{{name: it, apiCall: {{service: {{url: '{url}'}}}}}}], validate: {{deny: {{conditions:
        [{{key: '{{{{it.word}}}}', operator: Equals, value: a}}]}}}}}}"))
}

#[tokio::test]
async fn a_lookup_ends_with_its_policys_timeout_and_follows_the_failure_policy() {
    let service = Service::start(None).await;
    let mut slow = calling(&format!("{}/hang", service.url));
    slow["spec"]["webhookConfiguration"] = json!({"timeoutSeconds": 1});
    let mut patient = calling(&format!("{}/other/hang", service.url));
    patient["metadata"]["name"] = "patient".into();
    for (policy, namespace) in [(&mut slow, "shop"), (&mut patient, "bank")] {
        policy["spec"]["rules"][0]["match"]["resources"]["namespaces"] = json!([namespace]);
    }
    let [in_shop, in_bank] = ["shop", "bank"].map(|namespace| Review::create(pod(namespace, "{}")));
    for (flags, is_allowed) in [(&[][..], false), (&["--force-failure-policy-ignore"], true)] {
        let launch = Usher::launch().args(["--allow-service", &service.url]).args(flags);
        let usher = launch.policies(&json!([slow, patient]).to_string()).start().await;
        let calls = service.seen().len();
        let later = async {
            wait::until("the first call", async || service.seen().len() > calls).await;
            usher.validate(&in_shop).await
        };
        tokio::select! {
            _ = usher.validate(&in_bank) => panic!("the policy without a timeout has ended first"),
            answer = later => assert_eq!(answer.allowed(), is_allowed),
        }
    }
}
