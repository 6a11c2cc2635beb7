//! The flags that all commands with a verdict share, and the dialects and settings that they give.

use clap::Args;
use usher_core::dialect::Mode;
use usher_dialects::{Aperture, Fleet, Hnc};
use usher_engine::store::{LeftPolicies, Settings};
use usher_expr::selector::Requirement;
use usher_kyverno::Kyverno;

use super::gatekeeper::GatekeeperArgs;
use super::hnc::HncArgs;
use crate::dialects::Dialects;

/// The flags that change a verdict, and so are the same for every command that gives one.
#[derive(Args, Clone)]
pub struct SettingsArgs {
    /// The namespace of Aperture's controller, which turns on the validation of its Policies in serve
    /// [default: $APERTURE_CONTROLLER_NAMESPACE]
    #[arg(long, value_name = "NS", env = "USHER_APERTURE_NAMESPACE")]
    aperture_namespace: Option<String>,
    /// A user whose GitRepos, HelmOps and Bundles are neither defaulted nor checked (exact name)
    #[arg(long, value_name = "USERNAME", env = "USHER_FLEET_EXEMPT_USER", value_delimiter = ',')]
    fleet_exempt_user: Vec<String>,
    /// Kyverno's ConfigMap, for its filters and exclusions
    #[arg(long, value_name = "NS/NAME", env = "USHER_KYVERNO_CONFIG", default_value = "kyverno/kyverno", value_parser = namespaced_name)]
    kyverno_config: (String, String),
    /// A namespace whose PolicyExceptions count, or * [default: none in serve and check, else *]
    #[arg(long, value_name = "NS", env = "USHER_EXCEPTION_NAMESPACE", value_delimiter = ',')]
    exception_namespace: Vec<String>,
    /// Give each of Kyverno's policies the failure policy Ignore, whatever it says
    #[arg(long, env = "USHER_FORCE_FAILURE_POLICY_IGNORE")]
    force_failure_policy_ignore: bool,
    /// Leave the policies and exceptions with these labels to another engine
    #[arg(long, value_name = "SELECTOR", env = "USHER_LEAVE_POLICIES", value_parser = left_policies)]
    leave_policies: Option<LeftPolicies>,
    #[command(flatten)]
    gatekeeper: GatekeeperArgs,
    #[command(flatten)]
    hnc: HncArgs,
}

pub fn namespaced_name(text: &str) -> Result<(String, String), &'static str> {
    let parts =
        text.split_once('/').filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    parts
        .map(|(namespace, name)| (namespace.to_owned(), name.to_owned()))
        .ok_or("expected namespace/name")
}

/// An empty selector selects nothing.
fn left_policies(text: &str) -> Result<LeftPolicies, &'static str> {
    let requirements = Requirement::parse_all(text);
    requirements.map(LeftPolicies).ok_or("expected a label selector such as engine=kyverno")
}

/// What the flags say. A command may change it before it makes [`Settings`] of it.
#[derive(Clone)]
pub struct Configuration {
    pub mode: Mode,
    pub left_policies: LeftPolicies,
    pub dialects: Dialects,
}

/// The dialects whose policies a cluster can store, and the word for none.
pub const STORED_DIALECTS: [&str; 4] = ["fleet", "gatekeeper", "kyverno", ""];

/// The flag by which a command that reads a cluster leaves out a dialect.
#[derive(Args)]
pub struct DialectArgs {
    /// The dialects whose policies are read from the cluster
    #[arg(long, value_name = "DIALECT", env = "USHER_DIALECT", value_delimiter = ',', default_value = "fleet,gatekeeper,kyverno", value_parser = STORED_DIALECTS, hide_possible_values = true)]
    pub dialect: Vec<String>,
}

impl Configuration {
    /// `dialects` are among [`STORED_DIALECTS`].
    pub fn watching(mut self, dialects: &[String]) -> Self {
        let is_watched = |name| dialects.iter().any(|dialect| dialect == name);
        self.dialects.fleet.is_watched = is_watched("fleet");
        self.dialects.gatekeeper.is_watched = is_watched("gatekeeper");
        self.dialects.kyverno.is_watched = is_watched("kyverno");
        self
    }

    pub fn settings(&self) -> Settings {
        Settings {
            dialects: self.dialects.registry(),
            mode: self.mode,
            left_policies: self.left_policies.clone(),
            ..Settings::default()
        }
    }
}

impl SettingsArgs {
    /// Where Kyverno is or was installed, and so where its policies expect their Secrets.
    pub fn kyverno_namespace(&self) -> &str {
        &self.kyverno_config.0
    }

    pub fn left_policies(&self) -> LeftPolicies {
        self.leave_policies.clone().unwrap_or_default()
    }

    /// The name of Kyverno's ConfigMap in that namespace.
    pub fn kyverno_config_name(&self) -> &str {
        &self.kyverno_config.1
    }

    /// A server's, except that the exceptions given count unless a flag says otherwise.
    pub fn for_recorded(&self) -> Configuration {
        let mut configuration = self.for_mode(Mode::Serve);
        let offline = self.for_mode(Mode::Offline).dialects.kyverno;
        configuration.dialects.kyverno = Kyverno { runs_background: true, ..offline };
        configuration
    }

    pub fn for_mode(&self, mode: Mode) -> Configuration {
        let flags = self.clone();
        let mut exception_namespaces = flags.exception_namespace;
        if exception_namespaces.is_empty() && mode != Mode::Serve {
            exception_namespaces.push("*".to_owned());
        }
        let aperture_namespace =
            [flags.aperture_namespace, std::env::var("APERTURE_CONTROLLER_NAMESPACE").ok()];
        let aperture_namespace = aperture_namespace.into_iter().flatten().find(|it| !it.is_empty());
        let exempt_users = flags.fleet_exempt_user.into_iter().filter(|user| !user.is_empty());
        let dialects = Dialects {
            aperture: Aperture {
                validates_requests: mode != Mode::Serve || aperture_namespace.is_some(),
                namespace: aperture_namespace,
            },
            fleet: Fleet { is_watched: true, exempt_users: exempt_users.collect() },
            gatekeeper: flags.gatekeeper.into_dialect(),
            hnc: Hnc { settings: flags.hnc.into_settings(mode) },
            kyverno: Kyverno {
                is_watched: true,
                config_map: flags.kyverno_config,
                exception_namespaces,
                ignores_failures: flags.force_failure_policy_ignore,
                ..Kyverno::default()
            },
            ..Dialects::default()
        };
        Configuration { mode, left_policies: flags.leave_policies.unwrap_or_default(), dialects }
    }
}
