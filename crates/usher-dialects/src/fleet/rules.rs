//! One Policy or GitRepoRestriction, read and compiled. Its fields stand beside `metadata`.

use std::sync::Arc;

use usher_core::compile_budget;
use usher_core::policy::PolicyId;
use usher_core::spec::{Field, Severity};
use usher_expr::regex::Matcher;

const MAX_PATTERN_BYTES: usize = 4096;
/// For one document. Counted repetition lets a short pattern compile to megabytes.
const MAX_COMPILED_BYTES: usize = 4 << 20;

/// A field of a Policy or a GitRepoRestriction that restricts or defaults something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    RequireAccount,
    Accounts,
    GitDefaultAccount,
    GitDefaultSecret,
    GitSecrets,
    GitRepos,
    HelmDefaultAccount,
    HelmDefaultSecret,
    HelmSecrets,
    HelmRepos,
    HelmCharts,
    TargetNamespaces,
    TargetNamespaceSelector,
}

/// The kind of document that a rule came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Restriction,
    Policy,
}

const POLICY_FIELDS: &[(&str, Rule)] = &[
    ("requireServiceAccount", Rule::RequireAccount),
    ("allowedServiceAccounts", Rule::Accounts),
    ("gitRepo.defaultServiceAccount", Rule::GitDefaultAccount),
    ("gitRepo.defaultClientSecretName", Rule::GitDefaultSecret),
    ("gitRepo.allowedClientSecretNames", Rule::GitSecrets),
    ("gitRepo.allowedRepoPatterns", Rule::GitRepos),
    ("helmOp.defaultServiceAccount", Rule::HelmDefaultAccount),
    ("helmOp.defaultHelmSecretName", Rule::HelmDefaultSecret),
    ("helmOp.allowedHelmSecretNames", Rule::HelmSecrets),
    ("helmOp.allowedHelmRepoPatterns", Rule::HelmRepos),
    ("helmOp.allowedChartPatterns", Rule::HelmCharts),
];

const RESTRICTION_FIELDS: &[(&str, Rule)] = &[
    ("allowedServiceAccounts", Rule::Accounts),
    ("defaultServiceAccount", Rule::GitDefaultAccount),
    ("defaultClientSecretName", Rule::GitDefaultSecret),
    ("allowedClientSecretNames", Rule::GitSecrets),
    ("allowedRepoPatterns", Rule::GitRepos),
    ("allowedTargetNamespaces", Rule::TargetNamespaces),
    ("allowedTargetNamespaceSelector", Rule::TargetNamespaceSelector),
];

/// One value of one rule: a default, an item of a list, or the mark that a rule is on.
pub struct Entry {
    pub policy: Arc<PolicyId>,
    pub source: Source,
    pub rule: Rule,
    /// The path of the rule in its document.
    pub field: &'static str,
    pub text: Box<str>,
    /// For a pattern: its regex, or upstream's words for why it has none.
    pub pattern: Option<Box<Result<Matcher, String>>>,
}

/// What one document allows and defaults.
pub struct Rules {
    pub source: Source,
    pub entries: Box<[Arc<Entry>]>,
}

impl Rules {
    pub fn compile(id: &Arc<PolicyId>, document: &Field<'_>) -> Self {
        let (source, fields) = match &*id.kind {
            "Policy" => (Source::Policy, POLICY_FIELDS),
            _ => (Source::Restriction, RESTRICTION_FIELDS),
        };
        refuse_unknown_fields(source, fields, document);
        let mut entries = Vec::new();
        let mut compiled_bytes = 0;
        for &(field, rule) in fields {
            let value = field.split('.').fold(document.clone(), |parent, key| parent.get(key));
            let mut add = |text: &str, pattern: Option<Result<Matcher, String>>| {
                let policy = Arc::clone(id);
                let text = text.into();
                let pattern = pattern.map(Box::new);
                entries.push(Arc::new(Entry { policy, source, rule, field, text, pattern }));
            };
            match rule {
                Rule::RequireAccount if value.boolean() == Some(true) => add("", None),
                // Only the downstream agent evaluates the selector. Here its presence counts.
                Rule::TargetNamespaceSelector
                    if value.only(&["matchLabels", "matchExpressions"]).is_set() =>
                {
                    add("", None)
                }
                Rule::RequireAccount | Rule::TargetNamespaceSelector => {}
                Rule::GitDefaultAccount
                | Rule::GitDefaultSecret
                | Rule::HelmDefaultAccount
                | Rule::HelmDefaultSecret => {
                    value
                        .string()
                        .filter(|text| !text.is_empty())
                        .into_iter()
                        .for_each(|text| add(text, None));
                }
                Rule::Accounts | Rule::GitSecrets | Rule::HelmSecrets | Rule::TargetNamespaces => {
                    value.strings().into_iter().for_each(|text| add(text, None));
                }
                Rule::GitRepos | Rule::HelmRepos | Rule::HelmCharts => {
                    for item in value.items() {
                        let text = item.string().unwrap_or_default();
                        if text.len() > MAX_PATTERN_BYTES {
                            item.fail("the pattern is past the limit of 4096 bytes");
                            continue;
                        }
                        if compile_budget::charge(text.len()).is_err() {
                            break;
                        }
                        if compiled_bytes > MAX_COMPILED_BYTES {
                            value.fail("the compiled patterns are past the limit of 4 MiB");
                            break;
                        }
                        let pattern = compile_pattern(source, text);
                        match &pattern {
                            Ok(matcher) => {
                                compiled_bytes += matcher.footprint();
                                // The next pattern notices it, or the end of the compile.
                                let _ = compile_budget::charge(matcher.footprint());
                            }
                            Err(message) => item.report(Severity::Refused, message),
                        }
                        add(text, Some(pattern));
                    }
                }
            }
        }
        Self { source, entries: entries.into() }
    }
}

fn refuse_unknown_fields(source: Source, fields: &[(&str, Rule)], document: &Field<'_>) {
    let below = |section: &str| -> Vec<&str> {
        fields.iter().filter_map(|(path, _)| path.strip_prefix(section)).collect()
    };
    let mut known = vec!["apiVersion", "kind", "metadata", "spec"];
    known.extend(fields.iter().filter_map(|(path, _)| path.split('.').next()));
    if source == Source::Policy {
        // It changes what the reconciler deploys, and never a verdict.
        known.push("allowNamespaceCreation");
        document.get("allowNamespaceCreation").boolean();
        document.get("gitRepo").only(&below("gitRepo."));
        document.get("helmOp").only(&below("helmOp."));
    }
    if document.only(&known).get("spec").is_set() {
        document.get("spec").fail("unknown field; the fields of this kind stand beside metadata");
    }
}

/// A Policy's pattern must match the whole value, and a GitRepoRestriction's any part of it.
fn compile_pattern(source: Source, text: &str) -> Result<Matcher, String> {
    match source {
        Source::Policy => Matcher::new(&format!("^(?:{text})$"))
            .map_err(|error| format!("policy failed to compile regex {text:?}: {error}")),
        Source::Restriction => Matcher::new(text).map_err(|error| {
            format!("GitRepoRestriction failed to compile regex '{text}': {error}")
        }),
    }
}
