//! `DIALECTS=images`: the cases of `tests/support/images/cases.yaml`, judged by Kyverno on the same
//! registry. usher's own tests hold usher to the same cases.

use serde_json::json;

use crate::outcome::Outcome;
use crate::support::api::namespace;
use crate::support::cluster::list;
use crate::support::control_plane::ControlPlane;
use crate::support::images::{World, cases};
use crate::support::kyverno::pod;
use crate::support::kyverno_server::{Files, mark_ready, paths};
use crate::support::review::Review;
use crate::support::{repo_path, wait};
use crate::upstream::kyverno::Kyverno;

/// Whether Kyverno's verdict and patch are usher's, but for the cases that name a listed difference.
pub async fn run() -> Result<bool, String> {
    let files = Files::find()?;
    let world = World::start().await;
    let (mut policies, cases) = cases::read(&world, None).await;
    let usher = world.usher(&policies).start().await;

    let plane = ControlPlane::start().await.ok_or("there is no control plane")?;
    for name in ["kyverno", "shop"] {
        plane.kubectl.apply(&namespace(name, json!({}))).await.succeeds();
    }
    let tuf = [
        "--enableTuf".to_owned(),
        format!("--tufMirror={}/tuf", world.sigstore_server.url),
        format!("--tufRoot={}", world.path("root.json").display()),
    ];
    let kyverno = Kyverno::start(&plane, &files, &tuf).await;
    // Kyverno sees the policies in order, so it has them all once this one denies.
    let mut last = cases::verifying("last", &json!({"mutateDigest": false}));
    last["spec"]["rules"][0]["match"]["any"][0]["resources"]["names"] = json!(["last"]);
    policies.push(last.clone());
    plane.kubectl.submit("create", &list(policies.clone())).await.succeeds();
    let client = plane.client().await;
    for policy in policies.iter().filter(|it| it["kind"] == "ClusterPolicy") {
        mark_ready(&client, policy["metadata"]["name"].as_str().unwrap()).await;
    }
    let probe = Review::create(pod("shop", "last"));
    wait::until("Kyverno to have the policies", async || {
        let outcome = kyverno.admit(&paths(&last), &probe.0["request"]).await;
        matches!(outcome, Some(Outcome::Denied(_)))
    })
    .await;

    let listed = std::fs::read_to_string(repo_path("docs/reference/compatibility.md")).unwrap();
    let [mut agreed, mut expected, mut unlisted] = [0; 3];
    for case in &cases {
        let review = Review::create(case.pod.clone());
        let own = match usher.admit(&review).await {
            (answer, object) if answer.allowed() => Outcome::Allowed(object, String::new()),
            (answer, _) => Outcome::Denied(answer.message().to_owned()),
        };
        let theirs = kyverno.admit(&paths(&case.policy), &review.0["request"]).await;
        let theirs = theirs.unwrap_or_else(|| Outcome::Failed("it has ended".to_owned()));
        match (own.agrees_with(&theirs), &case.difference) {
            (true, None) => agreed += 1,
            (false, Some(row)) if listed.contains(&format!("| {row}")) => expected += 1,
            (_, row) => {
                unlisted += 1;
                println!(
                    "{} ({row:?})\n  usher: {}\n  Kyverno: {}",
                    case.title(),
                    shown(&own),
                    shown(&theirs)
                );
            }
        }
    }
    let total = cases.len();
    println!(
        "{total} cases: {agreed} agree, {expected} differ as listed, {unlisted} are not as listed"
    );
    Ok(unlisted == 0)
}

fn shown(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Allowed(object, _) => format!("allows {object}"),
        other => format!("{:?}", other.message()),
    }
}
