//! The real binary over TLS, with policies from files. Here: the policy and objects they share.

mod bad_input;
mod certificates;
mod classes;
mod decisions;
mod evaluation_limits;
mod files;
mod lifecycle;
mod load;
mod logs;
mod lookups;
mod managed_fields;
mod metrics;
mod shadow;
mod slow_clients;
mod wire;

use serde_json::json;

use crate::support::fleet::git_repo;
use crate::support::review::Review;
use crate::support::usher::Usher;

const POLICY: &str = r"
apiVersion: fleet.cattle.io/v1alpha1
kind: Policy
metadata: {name: tenant, namespace: shop}
allowedServiceAccounts: [ci, ops]
gitRepo:
  defaultServiceAccount: ci
  allowedRepoPatterns: ['https://git\.acme\.test/.*']
";

const GOOD_REPO: &str = "https://git.acme.test/shop";

/// Part of the denial of [`violating`].
const DENIAL: &str = "disallowed serviceAccount root: root not in allowed set [ci ops]";

async fn serve() -> Usher {
    Usher::launch().policies(POLICY).start().await
}

fn with_account(account: &str) -> Review {
    Review::create(git_repo("shop", json!({"repo": GOOD_REPO, "serviceAccount": account})))
}

fn compliant() -> Review {
    with_account("ops")
}

fn violating() -> Review {
    with_account("root")
}

/// Gets its service account from the policy.
fn incomplete() -> Review {
    Review::create(git_repo("shop", json!({"repo": GOOD_REPO})))
}

/// [`violating`], padded to exactly `size` bytes.
fn violating_of_size(size: usize) -> Review {
    let mut review = violating();
    review.0["request"]["object"]["spec"]["padding"] = "".into();
    let padding = "x".repeat(size - review.bytes().len());
    review.0["request"]["object"]["spec"]["padding"] = padding.into();
    review
}

/// The server still tells right from wrong.
async fn assert_enforcing(usher: &Usher) {
    assert!(usher.validate(&compliant()).await.allowed());
    let answer = usher.validate(&violating()).await;
    assert!(!answer.allowed() && answer.message().contains(DENIAL), "{answer:?}");
}
