//! With fewer rights than the chart grants, usher still answers, and does not hammer the
//! API server with what it is refused.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::control_plane::ControlPlane;
use crate::support::kyverno::{cluster_policy, pod, showing, yaml};
use crate::support::metrics::Metrics;
use crate::support::review::Review;
use crate::support::wait;

const ROLE: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: usher}
rules:
  - {apiGroups: [''], resources: [configmaps], resourceNames: [kyverno], verbs: [list, watch]}
  - {apiGroups: [''], resources: [namespaces], verbs: [get]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings, clusterrolebindings], verbs: [list]}";

#[tokio::test]
async fn refused_watches_fall_back_to_calls_and_back_off() {
    let Some(plane) = ControlPlane::start().await else { return };
    let kubectl = &plane.kubectl;
    let launch = plane.usher().await;
    kubectl.apply(&yaml(ROLE)).await.succeeds();
    let mut rule = showing("app", "[]", "by label and role");
    rule["match"]["any"][0]["resources"]["namespaceSelector"] = yaml("matchLabels: {env: prod}");
    rule["match"]["any"][0]["clusterRoles"] = json!(["tester"]);
    let usher = launch.policies(&cluster_policy("both", rule).to_string()).start().await;
    usher.process.wait_for_line(&["cannot watch definitions"]).await;

    let review = Review::create(pod("default", "app"));
    kubectl.run("label namespace default env=prod").await.succeeds();
    assert!(usher.validate(&review).await.allowed());
    usher.process.wait_for_line(&["cannot keep a cache", "\"clusterrolebindings\""]).await;
    kubectl.run("create clusterrolebinding a --clusterrole=tester --user=dev").await.succeeds();
    wait::until("the binding", async || {
        usher.validate(&review).await.message().contains("by label and role")
    })
    .await;

    // A rate can only be measured over time. usher is the only account here.
    let attempts = async || {
        let scrape = Metrics(kubectl.run("get --raw /metrics").await.succeeds().to_owned());
        scrape.count("apiserver_flowcontrol_dispatched_requests_total", &[SERVICE_ACCOUNTS])
    };
    tokio::time::sleep(Duration::from_secs(4)).await;
    let (started, before) = (Instant::now(), attempts().await);
    tokio::time::sleep(Duration::from_secs(6)).await;
    let (made, seconds) = (attempts().await - before, started.elapsed().as_secs());
    assert!(before > 0 && made <= 2 * seconds, "{made} requests in {seconds} s, after {before}");
}

const SERVICE_ACCOUNTS: (&str, &str) = ("flow_schema", "service-accounts");
