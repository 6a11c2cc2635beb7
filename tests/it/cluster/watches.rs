//! Following the cluster through kinds that come and go, outages and lost history.
//!
//! These scenarios ask usher directly, since the API server is often not there to ask it.

use super::{bare_repo, require_account, requiring_account};
use crate::support::client::Protocol;
use crate::support::cluster::FLEET_CRDS;
use crate::support::control_plane::ControlPlane;
use crate::support::relay::Relay;
use crate::support::review::{Answer, Review};
use crate::support::usher::Usher;
use crate::support::wait;

const STALE: &str = "usher_stale_sources";

fn bare(namespace: &str) -> Review {
    Review::create(bare_repo(namespace))
}

/// Fleet's two kinds and Kyverno's ConfigMap count at once, and an absent kind when it is next due.
async fn wait_until_stale(usher: &Usher) {
    wait::until("stale watches", async || usher.metrics().await.count(STALE, &[]) >= 3).await;
}

#[tokio::test]
async fn the_policies_in_force_follow_the_cluster() {
    let Some(mut plane) = ControlPlane::start().await else { return };
    for namespace in ["kept", "dropped", "added", "later"] {
        plane.create_namespace(namespace).await;
    }
    a_kind_may_come_and_go(&plane).await;

    let mut relay = Relay::closed(plane.endpoint.address);
    let usher = plane.usher_through(relay.address).await.listen().await;
    nothing_is_decided_before_the_first_sync(&usher, &mut relay).await;
    lost_history_means_a_relist(&mut plane, &usher, &mut relay).await;
    an_outage_lets_nothing_through(&mut plane, &usher).await;
}

/// Leaves the kinds installed, and a Policy in `kept`.
async fn a_kind_may_come_and_go(plane: &ControlPlane) {
    let usher = plane.usher().await.start().await;
    assert!(usher.validate(&bare("kept")).await.allowed());
    assert_eq!(usher.metrics().await.count(STALE, &[]), 0);
    let output = usher.process.output();
    assert!(!output.contains("ERROR") && !output.contains("WARN"), "{output}");

    plane.install_crds(FLEET_CRDS).await;
    require_account(plane, &usher, "kept").await;

    plane.kubectl.run("delete crd policies.fleet.cattle.io").await.succeeds();
    usher.wait_until_allowed(&bare("kept")).await;
    assert_eq!(usher.probe("/readyz").await.status, 200);

    plane.install_crds(FLEET_CRDS).await;
    require_account(plane, &usher, "kept").await;
}

async fn nothing_is_decided_before_the_first_sync(usher: &Usher, relay: &mut Relay) {
    usher.process.wait_for_line(&["cannot watch"]).await;
    assert_eq!(usher.probe("/healthz").await.status, 200);
    assert_eq!(usher.probe("/readyz").await.status, 503);
    for path in ["/validate", "/mutate"] {
        let reply = usher.post(path, &bare("kept")).await;
        assert!(reply.status == 503 && reply.text().contains("synced"), "{reply:?}");
    }

    relay.open().await;
    usher.wait_until_ready().await;
    assert!(!usher.validate(&bare("kept")).await.allowed());
}

async fn lost_history_means_a_relist(plane: &mut ControlPlane, usher: &Usher, relay: &mut Relay) {
    const POLICIES: &str = "get --raw /apis/fleet.cattle.io/v1alpha1/policies";
    require_account(plane, usher, "dropped").await;
    let listed = plane.kubectl.run(POLICIES).await.json();
    let last_seen = listed["metadata"]["resourceVersion"].as_str().unwrap();

    relay.cut().await;
    wait_until_stale(usher).await;
    plane.kubectl.submit("delete", &requiring_account("dropped")).await.succeeds();
    plane.kubectl.apply(&requiring_account("added")).await.succeeds();
    plane.compact().await;
    // The API server's own cache would still have the events.
    plane.start_api_server().await;
    let resume = format!("{POLICIES}?watch=true&timeoutSeconds=30&resourceVersion={last_seen}");
    let resumed = plane.kubectl.run(&resume).await;
    assert!(resumed.succeeds().contains("too old resource version"), "{resumed:?}");
    assert!(!usher.validate(&bare("dropped")).await.allowed());

    relay.open().await;
    never_allowing(usher, &bare("kept"), usher.wait_until_denied(&bare("added"))).await;
    // The relist swapped in whole, so the deletion arrived with the addition.
    assert!(usher.validate(&bare("dropped")).await.allowed());
}

async fn an_outage_lets_nothing_through(plane: &mut ControlPlane, usher: &Usher) {
    let newcomer = plane.usher().await;
    plane.stop_api_server();
    wait_until_stale(usher).await;
    assert_eq!(usher.probe("/readyz").await.status, 200);
    assert!(!usher.validate(&bare("kept")).await.allowed());
    assert!(usher.validate(&bare("later")).await.allowed());

    // A replica that starts now meets an API server that is only half up.
    let newcomer = newcomer.listen().await;
    let recovery = async {
        plane.start_api_server().await;
        require_account(plane, usher, "later").await;
        newcomer.wait_until_ready().await;
        newcomer.wait_until_denied(&bare("later")).await;
    };
    let kept = bare("kept");
    never_allowing(usher, &kept, never_allowing(&newcomer, &kept, recovery)).await;
}

/// Runs `scenario` while sending `review` over and over, which must be denied or refused.
async fn never_allowing(usher: &Usher, review: &Review, scenario: impl Future<Output = ()>) {
    let sample = async {
        let mut connection = usher.connect(Protocol::Http1).await;
        let mut ticks = tokio::time::interval(std::time::Duration::from_millis(10));
        loop {
            ticks.tick().await;
            let reply = connection.post("/validate", review.bytes()).await.unwrap();
            assert!(reply.status == 503 || !Answer::read(review, &reply).allowed(), "let through");
        }
    };
    tokio::select! {
        () = scenario => {}
        () = sample => {}
    }
}
