//! `usher apply`: what would happen to these manifests. Each is mutated and then validated, as a
//! cluster would do when it is created.

mod report;

use std::path::PathBuf;

use clap::Args;

use self::report::{ApplyReport, Resource};
use super::check::{CheckedPolicy, require_policies};
use super::report::{Format, Report};
use super::{SettingsArgs, Verdict};
use crate::engine::{self, Answer, Hook};
use crate::model::budget::Budget;
use crate::model::dialect::Mode;
use crate::model::json::{Arena, Json};
use crate::model::kinds::Scope;
use crate::model::manifest::{Document, find_inputs};
use crate::model::moment::Moment;
use crate::model::program::{Context, Phase};
use crate::model::request::{Draft, Operation, Request};
use crate::model::snapshot::Snapshot;
use crate::store;

const EXAMPLES: &str = "\
Examples:
  usher apply policies/ --resource app.yaml
  helm template ./chart | usher apply policies/ --resource - --namespace shop
  usher apply policies/ --resource manifests/ -o junit > apply.xml";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Apply {
    /// Files or folders of policies, or - for standard input
    #[arg(value_name = "POLICY", required = true)]
    policies: Vec<PathBuf>,
    /// Files or folders of manifests, or - for standard input
    #[arg(short, long, value_name = "FILE", env = "USHER_RESOURCE", required = true, num_args = 1.., value_delimiter = ',')]
    resource: Vec<PathBuf>,
    /// The namespace of manifests that name none
    #[arg(short, long, value_name = "NS", env = "USHER_NAMESPACE", default_value = "default")]
    namespace: String,
    /// The user who creates the manifests
    #[arg(long, value_name = "NAME", env = "USHER_USERNAME")]
    username: Option<String>,
    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", env = "USHER_OUTPUT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    settings: SettingsArgs,
}

impl Apply {
    pub fn run(self) -> anyhow::Result<Verdict> {
        let reads_stdin = |paths: &[PathBuf]| paths.iter().any(|path| path.as_os_str() == "-");
        anyhow::ensure!(
            !(reads_stdin(&self.policies) && reads_stdin(&self.resource)),
            "standard input can give the policies or the resources, not both"
        );
        let arena = Arena::new();
        let (policies, others) = store::load_files(&arena, &self.policies)?;
        require_policies(policies.len(), &self.policies)?;
        let mut manifests = Vec::new();
        for input in find_inputs(&self.resource)? {
            manifests.extend(input.read(&arena)?);
        }
        // An empty pipe usually means that the command before it failed.
        anyhow::ensure!(!manifests.is_empty(), "no manifest found in what --resource names");

        let library =
            crate::model::library::Library::new(others.iter().chain(&manifests).map(|document| {
                std::sync::Arc::new(crate::model::json::OwnedJson::new(document.json))
            }));
        let snapshot =
            store::link(policies.clone(), library, &self.settings.into_settings(Mode::Offline));
        let username = self.username.as_deref().map(|name| ("username", Json::String(name)));
        let user_info = Json::object(&arena, username.as_slice());
        let cluster = Simulation { snapshot: &snapshot, namespace: &self.namespace, user_info };

        let checked = policies.iter().map(|policy| CheckedPolicy::new(policy, &snapshot));
        let resources = manifests.iter().map(|manifest| cluster.create(manifest));
        let report = ApplyReport::new(checked, resources.collect::<anyhow::Result<_>>()?);
        report.print(self.output)?;
        Ok(Verdict::failed_if(report.has_failures()))
    }
}

/// As much of a cluster as admission needs.
struct Simulation<'s> {
    snapshot: &'s Snapshot,
    namespace: &'s str,
    user_info: Json<'s>,
}

impl Simulation<'_> {
    fn create(&self, manifest: &Document<'_>) -> anyhow::Result<Resource> {
        let (arena, budget, moment) = (&Arena::new(), Budget::offline(), Moment::now());
        let (resource, scope) =
            self.snapshot.library.kinds().resource(manifest.group_and_version().0, manifest.kind());
        let mut object = manifest.json;
        if scope == Scope::Namespaced && manifest.namespace().is_empty() {
            object =
                object.with_path(arena, &["metadata", "namespace"], Json::String(self.namespace));
        }
        let draft = Draft {
            operation: Operation::Create,
            resource: &resource,
            user_info: self.user_info,
            object,
            old_object: Json::Null,
        };
        let lookup = self.snapshot.library.offline(arena);
        let sent = draft.into_request(arena)?;
        let mut result = Resource::new(manifest, &sent);
        for phase in Phase::ALL {
            let request = arena.alloc(Request { object, ..sent });
            let evaluation = engine::evaluate(
                self.snapshot,
                Hook::all(phase),
                Context::new(arena, &budget, request, &lookup, &moment),
            )?;
            let answer = Answer::new(&evaluation);
            object = answer.object;
            result.add(phase, &evaluation, answer)?;
            if !result.allowed {
                break;
            }
        }
        Ok(result)
    }
}
