//! `usher serve`: the flags of the webhook.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use usher_core::dialect::{Dialect, Mode};
use usher_engine::store::Settings;

use super::decision_log::DecisionLogArgs;
use super::preview::PreviewArgs;
use super::register::RegisterArgs;
use super::registry::{RegistryArgs, optional};
use super::settings::STORED_DIALECTS;
use super::takeover::TakeoverArgs;
use super::{Configuration, SettingsArgs, Verdict};
use crate::cluster;
use crate::cluster::http::{AllowedServices, HttpSettings, ServicePrefix};
use crate::runtime::certificates::PairFiles;
use crate::runtime::logging::{self, LogFormat};
use crate::runtime::{self, Exit};

const EXAMPLES: &str = "\
Examples:
  usher serve --policies policies/ --listen 127.0.0.1:8443
  usher serve --kubeconfig ~/.kube/config --tls-cert tls.crt --tls-key tls.key
  usher serve --kubeconfig ~/.kube/config --register --webhook-url https://127.0.0.1:8443";

/// The flags of `usher serve`.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    /// A file or folder of policies, reloaded when it changes
    #[arg(long, value_name = "PATH", env = "USHER_POLICIES", value_delimiter = ',')]
    policies: Vec<PathBuf>,
    /// Watch the policies of this cluster. Inside a Pod, its own cluster is watched
    #[arg(long, value_name = "FILE", env = "USHER_KUBECONFIG")]
    kubeconfig: Option<PathBuf>,
    /// Where to serve /validate and /mutate over HTTPS. Without a host, on every IPv4 and IPv6 address
    #[arg(long, value_name = "ADDR", env = "USHER_LISTEN", default_value = ":8443", value_parser = address)]
    listen: SocketAddr,
    /// Where to serve /healthz, /readyz and /metrics over HTTP
    #[arg(long, value_name = "ADDR", env = "USHER_ADMIN_LISTEN", default_value = ":8080", value_parser = address)]
    admin_listen: SocketAddr,
    /// The serving certificate in PEM, reloaded when it changes [default: with --register usher's own, else one made under certs/]
    #[arg(long, value_name = "FILE", env = "USHER_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key in PEM
    #[arg(long, value_name = "FILE", env = "USHER_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The CA to register for it [default: ca.crt beside it, else the end of its chain]
    #[arg(long, value_name = "FILE", env = "USHER_TLS_CA", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    /// Accept only callers with a client certificate from a CA in this PEM file
    #[arg(long, value_name = "FILE", env = "USHER_CLIENT_CA")]
    client_ca: Option<PathBuf>,
    /// The dialects whose policies are read from the cluster, of fleet, gatekeeper and kyverno; '' for none
    #[arg(long, value_name = "DIALECT", env = "USHER_WATCH", value_delimiter = ',', default_value = "fleet,kyverno", value_parser = STORED_DIALECTS, hide_possible_values = true)]
    watch: Vec<String>,
    /// Evaluations that may run at once [default: the cores available, and at least 3]
    #[arg(long, value_name = "N", env = "USHER_MAX_CONCURRENCY")]
    max_concurrency: Option<NonZeroU16>,
    /// The memory that the policies of one namespace may take together
    #[arg(long, value_name = "MIB", env = "USHER_NAMESPACE_POLICY_MIB", default_value = "32")]
    namespace_policy_mib: NonZeroU16,
    /// Let cluster-wide policies call the URLs that start with this scheme, host, port and path [default: none]
    #[arg(long, value_name = "URL-PREFIX", env = "USHER_ALLOW_SERVICE", value_delimiter = ',', value_parser = optional::<ServicePrefix>)]
    allow_service: Vec<Option<ServicePrefix>>,
    /// The same for namespaced policies too [default: none]
    #[arg(long, value_name = "URL-PREFIX", env = "USHER_ALLOW_NAMESPACED_SERVICE", value_delimiter = ',', value_parser = optional::<ServicePrefix>)]
    allow_namespaced_service: Vec<Option<ServicePrefix>>,
    /// Also run the ValidatingAdmissionPolicies and MutatingAdmissionPolicies of the cluster
    #[arg(long, env = "USHER_ENFORCE_NATIVE_POLICIES")]
    enforce_native_policies: bool,
    /// How long to keep serving, unready, after SIGTERM [default: 5s in a Pod, else 0s]
    #[arg(long, value_name = "DURATION", env = "USHER_SHUTDOWN_DELAY", value_parser = humantime::parse_duration)]
    shutdown_delay: Option<Duration>,
    /// The form of log lines
    #[arg(long, value_name = "FORMAT", env = "USHER_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// The least severe level to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "USHER_LOG_LEVEL", default_value = "info")]
    log_level: tracing::Level,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    register: RegisterArgs,
    #[command(flatten)]
    takeover: TakeoverArgs,
    #[command(flatten)]
    decision_log: DecisionLogArgs,
    #[command(flatten)]
    preview: PreviewArgs,
    #[command(flatten)]
    registries: RegistryArgs,
}

/// `host:port`, or `:port` for every interface.
fn address(text: &str) -> Result<SocketAddr, String> {
    let full = if text.starts_with(':') { format!("[::]{text}") } else { text.to_owned() };
    let found = full.to_socket_addrs().ok().and_then(|addresses| addresses.min());
    found.ok_or_else(|| "expected an address such as 127.0.0.1:8443 or :8443".to_owned())
}

impl Serve {
    fn configuration(&self) -> Configuration {
        let mut configuration = self.settings.for_mode(Mode::Serve).watching(&self.watch);
        let dialects = &mut configuration.dialects;
        dialects.gatekeeper.own_user = self.register.user().unwrap_or_default();
        let services = self.allow_service.iter().chain(&self.allow_namespaced_service);
        dialects.gatekeeper.services =
            Some(Arc::new(AllowedServices(services.flatten().cloned().collect())));
        dialects.kyverno.runs_background = self.register.register || self.takeover.shadow;
        dialects.kyverno.deletable = self.register.cleanup.deletable();
        dialects.kyverno.takeover = self.takeover.takeover();
        dialects.native.is_watched = self.enforce_native_policies;
        configuration
    }

    pub fn run(self, other_dialects: Vec<Arc<dyn Dialect>>) -> anyhow::Result<Verdict> {
        let _logs = logging::start(self.log_format, self.log_level);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let default_delay = Duration::from_secs(if cluster::inside_pod() { 5 } else { 0 });
        let mut configuration = self.configuration();
        configuration.dialects.others = other_dialects;
        let is_shadow = self.takeover.shadow;
        // A shadow says nothing to clients.
        let preview = self.preview.into_options(self.register.register)?.filter(|_| !is_shadow);
        let opened: Vec<_> = self.allow_namespaced_service.into_iter().flatten().collect();
        let settings = Settings {
            // Without a cluster, usher runs no policy that a user has stored.
            checks_authors: self.kubeconfig.is_some() || cluster::inside_pod(),
            namespaced_services: Some(Arc::new(AllowedServices(opened.clone()))),
            namespace_policy_bytes: Some(usize::from(self.namespace_policy_mib.get()) << 20),
            ..configuration.settings()
        };
        let services = self.allow_service.into_iter().flatten().collect();
        let http =
            HttpSettings { services, namespaced_services: opened, ..HttpSettings::default() };
        let outside = self.registries.into_outside(http, self.settings.kyverno_namespace())?;
        let kyverno = configuration.dialects.kyverno;
        let exit = runtime::serve(runtime::Options {
            policies: self.policies,
            kubeconfig: self.kubeconfig,
            listen: self.listen,
            admin_listen: self.admin_listen,
            tls: self.tls_cert.zip(self.tls_key).map(|(certificate, key)| {
                let beside =
                    Some(certificate.with_file_name("ca.crt")).filter(|path| path.exists());
                PairFiles {
                    authority: self.tls_ca.or(beside).filter(|_| self.register.register),
                    certificate,
                    key,
                }
            }),
            client_ca: self.client_ca,
            switch: self.register.switch(),
            registration: self.register.into_options(preview.is_some())?,
            preview,
            max_concurrency: self.max_concurrency.map_or(cores.max(3), |given| given.get().into()),
            outside,
            shutdown_delay: self.shutdown_delay.unwrap_or(default_delay),
            decision_log: self.decision_log.into_target(),
            settings,
            is_shadow,
            kyverno_config: kyverno.is_watched.then_some(kyverno.config_map),
            takeover: kyverno.takeover,
        })?;
        if let Exit::Failed(error) = &exit {
            tracing::error!(cause = format!("{error:#}"), "exiting");
        }
        Ok(Verdict::failed_if(matches!(exit, Exit::Failed(_))))
    }
}
