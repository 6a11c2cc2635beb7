//! Which findings of a scan are shown, and by what they are rolled up.

use std::collections::BTreeMap;

use clap::Args;
use foldhash::{HashMap, HashSet};
use serde::Serialize;
use usher_core::json::Json;
use usher_core::manifest::Document;
use usher_core::text::qualified;
use usher_expr::selector::Requirement;

use super::report::Scanned;
use crate::cli::grading::RuleResult;
use crate::cli::live::Live;
use crate::cli::report::object_path;

/// The flags that filter findings and roll them up.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Findings")]
pub struct ViewArgs {
    /// Count the findings by workload, namespace, policy or label=KEY
    #[arg(long, value_name = "GROUP", env = "USHER_BY", value_parser = Grouping::parse, conflicts_with_all = ["compare_reports", "compare_audit"])]
    by: Option<Grouping>,
    /// Only this workload and the objects that it controls, such as Deployment/web
    #[arg(long, value_name = "KIND/NAME", env = "USHER_WORKLOAD", value_parser = kind_and_name, conflicts_with_all = ["compare_reports", "compare_audit"])]
    workload: Option<(String, String)>,
    /// Only the objects with these labels. An object that lacks a label has that of its Namespace
    #[arg(short = 'l', long, value_name = "SELECTOR", env = "USHER_SELECTOR", value_parser = selector, conflicts_with_all = ["compare_reports", "compare_audit"])]
    selector: Option<Selector>,
    /// Only the results of this policy
    #[arg(long, value_name = "[NS/]NAME", env = "USHER_POLICY", value_delimiter = ',', conflicts_with_all = ["compare_reports", "compare_audit"])]
    pub policy: Vec<String>,
    /// Only those of the policies whose annotation policies.kyverno.io/severity is this
    #[arg(long, value_name = "SEVERITY", env = "USHER_SEVERITY", value_delimiter = ',', conflicts_with_all = ["compare_reports", "compare_audit"])]
    #[arg(value_parser = ["critical", "high", "medium", "low", "info"])]
    severity: Vec<String>,
    /// Only the findings that would appear if this PolicyException ended
    #[arg(long, value_name = "[NS/]NAME", env = "USHER_WITHOUT_EXCEPTION", conflicts_with_all = ["compare_reports", "compare_audit"])]
    pub without_exception: Option<String>,
}

#[derive(Clone)]
struct Selector(Vec<Requirement>);

fn selector(text: &str) -> Result<Selector, &'static str> {
    Requirement::parse_all(text).map(Selector).ok_or("expected a label selector such as team=shop")
}

fn kind_and_name(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('/')
        .map(|(kind, name)| (kind.to_owned(), name.to_owned()))
        .ok_or("expected KIND/NAME")
}

#[derive(Clone, PartialEq)]
enum Grouping {
    Workload,
    Namespace,
    Policy,
    Label(String),
}

impl Grouping {
    fn parse(text: &str) -> Result<Self, &'static str> {
        match (text, text.strip_prefix("label=")) {
            ("workload", _) => Ok(Self::Workload),
            ("namespace", _) => Ok(Self::Namespace),
            ("policy", _) => Ok(Self::Policy),
            (_, Some(key)) if !key.is_empty() => Ok(Self::Label(key.to_owned())),
            _ => Err("expected workload, namespace, policy or label=KEY"),
        }
    }
}

/// The findings that have one workload, namespace, policy or label.
#[derive(Default, Serialize)]
pub struct Group {
    /// Empty for the objects without a namespace or without the label.
    pub name: String,
    pub objects: usize,
    pub fail: usize,
    pub warn: usize,
    pub error: usize,
}

/// The flags, and what they need to know of the cluster.
#[derive(Clone, Default)]
pub struct View {
    args: ViewArgs,
    /// By the uid of each ReplicaSet and Job, the kind and name of its controller.
    controllers: HashMap<String, [String; 2]>,
    /// By the name of each Namespace.
    labels: HashMap<String, BTreeMap<String, String>>,
    /// The findings that there are while the exception lasts, each with the uid of its object.
    known: HashSet<[String; 2]>,
}

fn controller_of<'a>(object: Json<'a>) -> Option<Json<'a>> {
    object
        .at_path(&["metadata", "ownerReferences"])
        .items()
        .iter()
        .copied()
        .find(|it| it.at("controller") == Json::Bool(true))
}

fn name_of(owner: Json<'_>) -> [String; 2] {
    ["kind", "name"].map(|key| owner.at(key).text().to_owned())
}

fn finding(uid: &str, result: &RuleResult) -> [String; 2] {
    let said = Vec::from_iter(result.said()).join("\n");
    [
        uid.to_owned(),
        format!(
            "{} {}/{} {} {said}",
            result.policy.kind, result.policy, result.rule, result.result
        ),
    ]
}

/// Whether `given` is the name, with or without its namespace.
pub fn is_named(given: &str, namespace: &str, name: &str) -> bool {
    given == name || given == qualified(namespace, name).to_string()
}

impl View {
    pub async fn read(args: &ViewArgs, live: &Live, namespace: &str) -> anyhow::Result<Self> {
        let mut view = Self { args: args.clone(), ..Self::default() };
        if args.workload.is_some() || args.by == Some(Grouping::Workload) {
            for (group, kind) in [("apps", "ReplicaSet"), ("batch", "Job")] {
                let add = |object: Json<'_>| {
                    let uid = object.at_path(&["metadata", "uid"]).text().to_owned();
                    view.controllers.extend(controller_of(object).map(|it| (uid, name_of(it))));
                };
                live.each((group, &[], kind), [namespace, ""], add).await?;
            }
        }
        if args.selector.is_some() || matches!(args.by, Some(Grouping::Label(_))) {
            let add = |object: Json<'_>| {
                let labels = object.at_path(&["metadata", "labels"]).members().iter();
                let labels =
                    labels.map(|(key, value)| ((*key).to_owned(), value.text().to_owned()));
                view.labels.insert(Document::unplaced(object).name().to_owned(), labels.collect());
            };
            live.each(("", &[], "Namespace"), [""; 2], add).await?;
        }
        Ok(view)
    }

    pub fn hide(&mut self, scanned: &[Scanned]) {
        self.known.extend(
            scanned
                .iter()
                .flat_map(|object| object.results.iter().map(|it| finding(&object.uid, it))),
        );
    }

    /// The kind and the name of the outermost controller of `object`, or else its own.
    fn workload(&self, object: Json<'_>) -> [String; 2] {
        let document = Document::unplaced(object);
        match controller_of(object) {
            Some(owner) => self
                .controllers
                .get(owner.at("uid").text())
                .cloned()
                .unwrap_or_else(|| name_of(owner)),
            None => [document.kind(), document.name()].map(str::to_owned),
        }
    }

    fn label<'v>(&'v self, object: Json<'v>, key: &str) -> Option<&'v str> {
        let of_namespace =
            || Some(&**self.labels.get(Document::unplaced(object).namespace())?.get(key)?);
        object.at_path(&["metadata", "labels", key]).as_str().or_else(of_namespace)
    }

    pub fn shows_object(&self, object: Json<'_>) -> bool {
        let is_its = |(kind, name): &(String, String)| {
            let [own_kind, own_name] = self.workload(object);
            own_kind.eq_ignore_ascii_case(kind) && own_name == *name
        };
        self.args.workload.as_ref().is_none_or(is_its)
            && self
                .args
                .selector
                .iter()
                .flat_map(|it| &it.0)
                .all(|it| it.admits(self.label(object, &it.key)))
    }

    pub fn shows_result(&self, uid: &str, result: &RuleResult) -> bool {
        let ViewArgs { policy, severity, .. } = &self.args;
        (policy.is_empty()
            || policy.iter().any(|it| is_named(it, &result.policy.namespace, &result.policy.name)))
            && (severity.is_empty()
                || severity.iter().any(|it| it.eq_ignore_ascii_case(&result.policy.severity)))
            && (self.known.is_empty() || !self.known.contains(&finding(uid, result)))
    }

    /// Empty unless the findings are rolled up by something of their objects.
    pub fn group_of(&self, object: Json<'_>) -> String {
        let namespace = Document::unplaced(object).namespace();
        match &self.args.by {
            Some(Grouping::Workload) => {
                let [kind, name] = self.workload(object);
                object_path(&kind, namespace, &name)
            }
            Some(Grouping::Namespace) => namespace.to_owned(),
            Some(Grouping::Label(key)) => self.label(object, key).unwrap_or_default().to_owned(),
            Some(Grouping::Policy) | None => String::new(),
        }
    }

    /// Those with the most failures first. Nothing unless a flag asks for them.
    pub fn groups(&self, scanned: &[Scanned]) -> Option<Vec<Group>> {
        let is_by_policy = *self.args.by.as_ref()? == Grouping::Policy;
        let mut groups = BTreeMap::<String, (Group, HashSet<&str>)>::new();
        for (object, result) in
            scanned.iter().flat_map(|object| object.results.iter().map(move |it| (object, it)))
        {
            let (group, uids) = groups
                .entry(if is_by_policy { result.policy.to_string() } else { object.group.clone() })
                .or_default();
            uids.insert(&object.uid);
            *match result.result {
                "fail" => &mut group.fail,
                "warn" => &mut group.warn,
                _ => &mut group.error,
            } += 1;
        }
        let mut groups = Vec::from_iter(groups.into_iter().map(|(name, (group, uids))| Group {
            name,
            objects: uids.len(),
            ..group
        }));
        groups.sort_by_key(|it| std::cmp::Reverse(it.fail));
        Some(groups)
    }
}
