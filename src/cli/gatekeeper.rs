//! The flags for Gatekeeper's policies.

use clap::Args;
use usher_core::request::Operation;
use usher_gatekeeper::Gatekeeper;

/// The flags that stand for those of Gatekeeper and for the values of its chart.
#[derive(Args, Clone)]
pub struct GatekeeperArgs {
    /// The namespace whose Config counts
    #[arg(
        long,
        value_name = "NS",
        env = "USHER_GATEKEEPER_NAMESPACE",
        default_value = "gatekeeper-system"
    )]
    #[arg(help_heading = "Gatekeeper", value_parser = super::register::label)]
    gatekeeper_namespace: String,
    /// A namespace that may get the label admission.gatekeeper.sh/ignore. It may start or end with * [default: none]
    #[arg(
        long,
        value_name = "NS",
        env = "USHER_GATEKEEPER_EXEMPT_NAMESPACE",
        value_delimiter = ','
    )]
    #[arg(help_heading = "Gatekeeper")]
    gatekeeper_exempt_namespace: Vec<String>,
    /// An operation that constraints see besides CREATE and UPDATE [default: none]
    #[arg(
        long,
        value_name = "DELETE|CONNECT",
        env = "USHER_GATEKEEPER_OPERATION",
        value_delimiter = ','
    )]
    #[arg(help_heading = "Gatekeeper", value_parser = ["DELETE", "CONNECT", ""], hide_possible_values = true)]
    gatekeeper_operation: Vec<String>,
    /// What becomes of a request while usher is down, or a constraint or mutator cannot run
    #[arg(
        long,
        value_name = "Ignore|Fail",
        env = "USHER_GATEKEEPER_FAILURE_POLICY",
        default_value = "Ignore"
    )]
    #[arg(help_heading = "Gatekeeper", value_parser = ["Ignore", "Fail"], hide_possible_values = true)]
    gatekeeper_failure_policy: String,
    /// Run the Rego of a ConstraintTemplate that also has CEL
    #[arg(long, env = "USHER_GATEKEEPER_PREFER_REGO", help_heading = "Gatekeeper")]
    gatekeeper_prefer_rego: bool,
}

impl GatekeeperArgs {
    pub fn into_dialect(self) -> Gatekeeper {
        Gatekeeper {
            namespace: self.gatekeeper_namespace,
            exempt_namespaces: self
                .gatekeeper_exempt_namespace
                .into_iter()
                .filter(|it| !it.is_empty())
                .collect(),
            further_operations: self
                .gatekeeper_operation
                .iter()
                .filter_map(|it| Operation::parse(it))
                .collect(),
            fails_closed: self.gatekeeper_failure_policy == "Fail",
            prefers_rego: self.gatekeeper_prefer_rego,
            ..Gatekeeper::default()
        }
    }
}
