//! Violations with their places, as code review tools take them.

use std::collections::BTreeMap;

use super::Page;
use crate::cli::grading::RuleResult;
use crate::cli::simulation::Policies;

/// One violation of one object.
pub struct Finding<'f> {
    /// `Kind/namespace/name`, or `Kind/name`.
    pub object: String,
    pub group: &'f str,
    /// The file and the line. Absent for an object of a cluster.
    pub place: Option<(&'f str, usize)>,
    pub result: &'f RuleResult,
}

impl Finding<'_> {
    pub fn is_enforced(&self) -> bool {
        self.result.is_failure() && self.result.action == "deny"
    }

    pub fn rule_id(&self) -> String {
        format!("{}/{}", self.result.policy, self.result.rule).trim_end_matches('/').to_owned()
    }

    pub fn message(&self) -> String {
        format!("{}: {}", self.object, Vec::from_iter(self.result.said()).join("\n"))
    }
}

/// `Kind/namespace/name`, or `Kind/name`.
pub fn object_path(kind: &str, namespace: &str, name: &str) -> String {
    Vec::from_iter([kind, namespace, name].into_iter().filter(|part| !part.is_empty())).join("/")
}

/// What a policy says of itself in its annotations. Either may be empty.
pub struct Description {
    pub title: String,
    pub text: String,
}

/// By the policy's kind, a space, and its name after any namespace.
pub type Descriptions = BTreeMap<String, Description>;

pub fn descriptions(policies: &Policies<'_>) -> Descriptions {
    let described = policies.sources.iter().map(|source| {
        let [title, text] = ["title", "description"].map(|name| source.annotation(name).to_owned());
        (source.policy.id.to_string(), Description { title, text })
    });
    described.collect()
}

/// The path of a file from the top of the repository that the working folder lies in, or else from that folder.
pub fn relative(file: &str) -> String {
    let working = std::env::current_dir().unwrap_or_default();
    let top = working.ancestors().find(|it| it.join(".git").exists()).unwrap_or(&working);
    let whole = working.join(file);
    let real = whole
        .parent()
        .and_then(|it| Some(it.canonicalize().ok()?.join(whole.file_name()?)))
        .filter(|it| it.exists());
    real.and_then(|it| Some(it.strip_prefix(top).ok()?.to_string_lossy().into_owned()))
        .unwrap_or(file.trim_start_matches("./").to_owned())
}

/// One workflow command of GitHub Actions.
pub struct Annotation<'n> {
    pub is_error: bool,
    pub file: &'n str,
    pub line: usize,
    pub title: &'n str,
    pub message: &'n str,
}

impl Annotation<'_> {
    pub fn add_to(&self, page: &mut Page) {
        let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
        let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
        let level = if self.is_error { "error" } else { "warning" };
        let [file, title] = [&*relative(self.file), self.title].map(property);
        page.line(format_args!(
            "::{level} file={file},line={},title={title}::{}",
            self.line.max(1),
            data(self.message)
        ));
    }
}
