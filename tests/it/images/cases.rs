//! The cases of `tests/support/images/cases.yaml`.

use crate::support::images::{World, cases};
use crate::support::review::Review;

/// Each case twice, so that the cache gives the second verdict.
async fn run_cases(group: &str) {
    let world = World::start().await;
    let (policies, cases) = cases::read(&world, Some(group)).await;
    let usher = world.usher(&policies).start().await;
    assert_eq!(usher.metrics().await.count("usher_policies", &[("state", "broken")]), 0);
    let mut wrong = std::collections::BTreeSet::new();
    for case in cases.iter().chain(&cases) {
        let (answer, _) = usher.admit(&Review::create(case.pod.clone())).await;
        let is_denied_with = |part: &String| !answer.allowed() && answer.message().contains(part);
        if !case.denial.as_ref().map_or(answer.allowed(), is_denied_with) {
            wrong.insert(format!(
                "{}: expected {:?}, found {:?}\n",
                case.title(),
                case.denial,
                answer.message()
            ));
        }
    }
    assert!(cases.len() > 5 && wrong.is_empty(), "{}", String::from_iter(wrong));
}

#[tokio::test]
async fn of_keys() {
    run_cases("keys").await;
}

#[tokio::test]
async fn of_certificates() {
    run_cases("certificates").await;
}

#[tokio::test]
async fn of_attestations() {
    run_cases("attestations").await;
}

#[tokio::test]
async fn of_bundles() {
    run_cases("bundles").await;
}

#[tokio::test]
async fn of_notary() {
    run_cases("notary").await;
}

#[tokio::test]
async fn of_metadata() {
    run_cases("metadata").await;
}
