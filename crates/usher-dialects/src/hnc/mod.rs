//! The Hierarchical Namespace Controller's validators of HNCConfiguration and of the parent in a
//! HierarchyConfiguration. They are built in, so this dialect reads no policy.

mod config;
mod conflicts;
mod forest;
mod hierarchy;
mod modes;
mod propagation;
mod selector;
mod senders;
mod status;

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::dialect::{Dialect, Linking};
use usher_core::json::Json;
use usher_core::lookup::LookupQuery;
use usher_core::outcome::{Action, Outcome, describe};
use usher_core::policy::{Body, DialectInfo, Policy, PolicyId};
use usher_core::policy_kind::PolicyKind;
use usher_core::program::{Broken, Context, Evaluate, OwnHook, Program, Target};
use usher_core::request::Operation;
use usher_core::spec::{Diagnostics, Field};
use usher_core::trace::{Kind, Step};

use self::forest::Namespaces;
use self::propagation::Propagation;
use self::status::{Report, Stop};

/// HNC's validators of HNCConfiguration and HierarchyConfiguration.
#[derive(Clone, Default)]
pub struct Hnc {
    /// Absent where the validators are off.
    pub settings: Option<HncSettings>,
}

/// The flags of HNC's manager that its validators depend on.
#[derive(Clone, Debug)]
pub struct HncSettings {
    /// The namespace that HNC runs in.
    pub namespace: String,
    /// The namespaces that HNC leaves alone.
    pub excluded_namespaces: Vec<String>,
    /// A regular expression, with its anchors.
    pub included_namespaces: String,
    /// An object with one of these labels is not propagated.
    pub no_propagation_labels: Vec<(String, String)>,
    /// The labels that HNC strips from what it propagates.
    pub unpropagated_labels: Vec<String>,
    /// The annotations that it strips.
    pub unpropagated_annotations: Vec<String>,
}

const GROUP: &str = "hnc.x-k8s.io";
const VERSION: &str = "v1alpha2";

/// Every failure brings its own code. This one is for what could not be evaluated.
static INFO: DialectInfo = DialectInfo {
    name: "hnc",
    code: 500,
    reason: "InternalError",
    denial: status::denial,
    warning: describe,
};

static HOOKS: [OwnHook; 2] = [
    OwnHook {
        // It may list every object of a type.
        timeout_seconds: Some(30),
        ..OwnHook::new("hncconfigurations", "/validate-hnc-x-k8s-io-v1alpha2-hncconfigurations")
    },
    OwnHook::new(
        "hierarchyconfigurations",
        "/validate-hnc-x-k8s-io-v1alpha2-hierarchyconfigurations",
    ),
];

/// The settings, compiled.
struct Installation {
    /// The group of the service accounts in HNC's own namespace.
    account_group: String,
    namespaces: Namespaces,
    propagation: Propagation,
}

type Check = for<'a> fn(&'a Installation, &Context<'a>, &mut Report<'_, 'a>) -> Result<(), Stop>;

struct Validator {
    id: Arc<PolicyId>,
    installation: Arc<Installation>,
    check: Check,
}

impl Dialect for Hnc {
    fn info(&self) -> &'static DialectInfo {
        &INFO
    }

    fn kinds(&self) -> Vec<PolicyKind> {
        Vec::new()
    }

    fn own_hooks(&self) -> &'static [OwnHook] {
        if self.settings.is_some() { &HOOKS } else { &[] }
    }

    fn compile(&self, _: &Arc<PolicyId>, _: &Field<'_>) -> Body {
        Arc::new(())
    }

    fn link(&self, _: &[Arc<Policy>], _: &Linking<'_>) -> Vec<Program> {
        let Some(settings) = &self.settings else { return Vec::new() };
        let installation = Installation::new(settings).map(Arc::new);
        let operations =
            [Operation::Create, Operation::Update, Operation::Delete].into_iter().collect();
        let checks: [(Target, Check); 2] = [
            (Target { operations, ..Target::writes(GROUP, config::KIND) }, config::check),
            (Target::writes(GROUP, hierarchy::KIND), hierarchy::check),
        ];
        let program = |(hook, (target, check)): (&'static OwnHook, (Target, Check))| {
            let id = PolicyId::new(&INFO, "HNC", "", hook.name);
            Program {
                policy: Arc::clone(&id),
                class: hook.class(),
                namespace: None,
                targets: [target].into(),
                guard: None,
                timeout_seconds: None,
                companions: Box::default(),
                action: Action::Deny,
                evaluator: match installation.clone() {
                    Ok(installation) => Box::new(Validator { id, installation, check }),
                    Err(cause) => Box::new(Broken { policy: id, action: Action::Deny, cause }),
                },
            }
        };
        HOOKS.iter().zip(checks).map(program).collect()
    }
}

impl Installation {
    fn new(settings: &HncSettings) -> Result<Self, String> {
        Ok(Self {
            account_group: format!("system:serviceaccounts:{}", settings.namespace),
            namespaces: Namespaces::new(settings)?,
            propagation: Propagation::new(settings),
        })
    }
}

impl Evaluate for Validator {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let mut report = Report { policy: &self.id, arena: cx.arena, outcomes };
        // The manager writes the status of both kinds, also of an object that is not valid.
        if cx.request.groups().any(|group| group == self.installation.account_group) {
            cx.trace.record(|| Step::new(Kind::Exclude, "a service account of HNC").holds(true));
            report.allow("HNC SA");
            return Ok(());
        }
        match (self.check)(&self.installation, cx, &mut report) {
            Ok(()) => {}
            Err(Stop::Halted(halt)) => return Err(halt),
            Err(Stop::Undecodable(cause)) => report.bad_request(&cause),
            Err(Stop::Failed(cause)) => report.error(&cause),
        }
        Ok(())
    }
}

/// What `read` makes of an object of `kind`, unless a field has the wrong type.
fn decode<'a, T>(
    cx: &Context<'a>,
    object: Json<'a>,
    kind: &str,
    read: impl FnOnce(&Field<'a>) -> T,
) -> Result<T, Stop> {
    if object.is_null() {
        return Err(Stop::Undecodable("there is no content to decode".to_owned()));
    }
    cx.budget.charge_for(object.at("spec"))?;
    let diagnostics = &*cx.arena.alloc(Diagnostics::default());
    let root = Field::root(object, diagnostics);
    root.get("kind").one_of(&[(kind, ())]);
    root.get("metadata").get("name").string();
    let value = read(&root);
    match diagnostics.take().first() {
        Some(mistake) => Err(Stop::Undecodable(format!("cannot decode the {kind}: {mistake}"))),
        None => Ok(value),
    }
}

/// The answer to a query for objects of `resource`.
fn read<'a>(cx: &Context<'a>, resource: &str, query: &LookupQuery<'_>) -> Result<Json<'a>, Stop> {
    let found = cx.lookup.get(query)?;
    found.map_err(|cause| Stop::Failed(format!("cannot list {resource}: {cause}")))
}
