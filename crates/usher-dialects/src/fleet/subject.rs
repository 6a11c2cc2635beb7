//! The three governed kinds: which of their fields are defaulted and checked, in upstream's order,
//! and which requests are left alone.

use usher_core::json::Json;
use usher_core::program::Context;
use usher_core::request::Operation;
use usher_core::trace::{self, Step};

use super::merged::Merged;
use super::rules::Rule;

/// A kind of object that Fleet's policies govern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    GitRepo,
    HelmOp,
    Bundle,
}

/// A field that is filled in when it is empty.
pub struct Default {
    pub rule: Rule,
    /// The field of `spec` that it fills.
    pub key: &'static str,
    /// The list that the value must be in.
    pub list: Rule,
}

/// A field that is tested against a rule.
pub struct Check {
    pub rule: Rule,
    /// The field below `spec`, and below each target where targets are checked.
    pub keys: &'static [&'static str],
    pub test: Test,
}

/// What a [`Check`] asks of its field.
pub enum Test {
    /// While the rule is on, an empty field fails with this message.
    Present(&'static str),
    /// The field must be in the rule's list. Messages call it by this name.
    Listed(&'static str),
    /// The same, for the field of each of `spec.targets`.
    ListedInTargets(&'static str),
}

const ACCOUNT: &[&str] = &["serviceAccount"];
const NAMESPACE: &[&str] = &["targetNamespace"];
const HELM_REPO: &[&str] = &["helm", "repo"];
const HELM_CHART: &[&str] = &["helm", "chart"];
const REQUIRED: Test = Test::Present("serviceAccount is required by Policy but is not set");

const fn check(rule: Rule, keys: &'static [&'static str], test: Test) -> Check {
    Check { rule, keys, test }
}

const GIT_REPO: &[Check] = &[
    check(
        Rule::TargetNamespaces,
        NAMESPACE,
        Test::Present(
            "empty targetNamespace denied, because allowedTargetNamespaces restriction is present",
        ),
    ),
    check(
        Rule::TargetNamespaceSelector,
        NAMESPACE,
        Test::Present(
            "empty targetNamespace denied, because allowedTargetNamespaceSelector restriction is present",
        ),
    ),
    check(Rule::TargetNamespaces, NAMESPACE, Test::Listed("targetNamespace")),
    check(Rule::Accounts, ACCOUNT, Test::Listed("serviceAccount")),
    check(Rule::GitRepos, &["repo"], Test::Listed("repo")),
    check(Rule::GitSecrets, &["clientSecretName"], Test::Listed("clientSecretName")),
    check(Rule::RequireAccount, ACCOUNT, REQUIRED),
];

const HELM_OP: &[Check] = &[
    check(Rule::RequireAccount, ACCOUNT, REQUIRED),
    check(Rule::Accounts, ACCOUNT, Test::Listed("serviceAccount")),
    check(Rule::HelmSecrets, &["helmSecretName"], Test::Listed("helmSecretName")),
    check(Rule::HelmRepos, HELM_REPO, Test::Listed("helm repo")),
    check(Rule::HelmCharts, HELM_CHART, Test::Listed("helm chart")),
    // Upstream leaves these out, although a target overrides the values checked above.
    check(Rule::Accounts, ACCOUNT, Test::ListedInTargets("serviceAccount")),
    check(Rule::HelmRepos, HELM_REPO, Test::ListedInTargets("helm repo")),
    check(Rule::HelmCharts, HELM_CHART, Test::ListedInTargets("helm chart")),
];

const BUNDLE: &[Check] = &[
    check(
        Rule::RequireAccount,
        ACCOUNT,
        Test::Present("serviceAccount is required by Policy but is not set on the Bundle"),
    ),
    check(Rule::Accounts, ACCOUNT, Test::Listed("serviceAccount")),
    check(Rule::Accounts, ACCOUNT, Test::ListedInTargets("serviceAccount")),
];

impl Kind {
    /// The kind to default or check in this request, if there is anything to do.
    ///
    /// An UPDATE that changes no checked field is left alone. Otherwise an object older than its
    /// Policy could not lose its finalizer, and would block the deletion of its namespace.
    pub fn governed(merged: &Merged, cx: &Context<'_>) -> Option<Self> {
        let request = cx.request;
        let kind = match request.kind.name {
            "GitRepo" => Self::GitRepo,
            "HelmOp" => Self::HelmOp,
            "Bundle" => Self::Bundle,
            _ => return None,
        };
        let exempt = merged.exempt_users.iter().any(|user| user == request.username());
        let unchanged = request.operation == Operation::Update
            && !request.old_object.is_null()
            && kind.checks().iter().all(|check| check.reads_alike(request.old_object, cx.object));
        if exempt || unchanged {
            let text = if exempt { "an exempt user" } else { "an update of no checked field" };
            cx.trace.record(|| Step::new(trace::Kind::Exclude, text).holds(true));
            return None;
        }
        Some(kind)
    }

    pub fn defaults(self) -> &'static [Default] {
        match self {
            Self::GitRepo => &[
                Default {
                    rule: Rule::GitDefaultAccount,
                    key: "serviceAccount",
                    list: Rule::Accounts,
                },
                Default {
                    rule: Rule::GitDefaultSecret,
                    key: "clientSecretName",
                    list: Rule::GitSecrets,
                },
            ],
            Self::HelmOp => &[
                Default {
                    rule: Rule::HelmDefaultAccount,
                    key: "serviceAccount",
                    list: Rule::Accounts,
                },
                Default {
                    rule: Rule::HelmDefaultSecret,
                    key: "helmSecretName",
                    list: Rule::HelmSecrets,
                },
            ],
            Self::Bundle => &[],
        }
    }

    pub fn checks(self) -> &'static [Check] {
        match self {
            Self::GitRepo => GIT_REPO,
            Self::HelmOp => HELM_OP,
            Self::Bundle => BUNDLE,
        }
    }
}

impl Check {
    fn reads_alike<'a>(&self, old: Json<'a>, new: Json<'a>) -> bool {
        let old = old.at("spec");
        let new = new.at("spec");
        if !matches!(self.test, Test::ListedInTargets(_)) {
            return text_at(old, self.keys) == text_at(new, self.keys);
        }
        let values = |spec: Json<'a>| {
            let targets = spec.at("targets").items().iter();
            let named =
                targets.map(|target| (target.at("name").text(), text_at(*target, self.keys)));
            named.filter(|(_, value)| *value != Ok(""))
        };
        values(old).eq(values(new))
    }
}

/// The string below `keys`, where absent, null and `""` are the same. The error is the value that
/// stands in the way: it must not be taken for empty, since an empty value passes every list.
pub fn text_at<'a>(parent: Json<'a>, keys: &[&str]) -> Result<&'a str, Json<'a>> {
    match (parent, keys) {
        (Json::Null, _) => Ok(""),
        (Json::String(text), []) => Ok(text),
        (Json::Object(_), [key, rest @ ..]) => text_at(parent.at(key), rest),
        (other, _) => Err(other),
    }
}
