//! The flags of `usher serve --register`.

use std::time::Duration;

use clap::Args;
use clap::builder::PossibleValuesParser;
use hyper::Uri;
use usher_expr::names;

use super::cleanup::CleanupArgs;
use super::reporting::ReportArgs;
use crate::controllers::definitions;
use crate::{cluster, runtime};

const SHORTEST_LIFETIME: Duration = Duration::from_secs(10);
const LONGEST_LIFETIME: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The flags of `--register`.
#[derive(Args)]
#[command(next_help_heading = "Registration")]
pub struct RegisterArgs {
    /// Keep the webhook configurations, the certificate's Secret and the status of policies
    #[arg(long, env = "USHER_REGISTER")]
    pub register: bool,
    /// Where its Service, Secret, Leases and break-glass switch are [default: the Pod's, else usher]
    #[arg(long, value_name = "NS", env = "USHER_NAMESPACE", value_parser = label)]
    namespace: Option<String>,
    /// The name of its Service and webhook configurations, and the start of its other names
    #[arg(long, value_name = "NAME", env = "USHER_NAME", default_value = "usher", value_parser = label)]
    name: String,
    /// The Pod of this replica. The leader counts a replica for as long as its Pod is ready
    #[arg(long, value_name = "NAME", env = "USHER_POD")]
    pod: Option<String>,
    /// The port of its Service
    #[arg(long, value_name = "PORT", env = "USHER_SERVICE_PORT", default_value = "443", value_parser = clap::value_parser!(u16).range(1..))]
    service_port: u16,
    /// Register this address in place of the Service
    #[arg(long, value_name = "URL", env = "USHER_WEBHOOK_URL", value_parser = webhook_url)]
    webhook_url: Option<(String, String)>,
    /// A namespace, besides its own, whose writes usher is not asked about; '' for none
    #[arg(long, value_name = "NS", env = "USHER_EXCLUDE_NAMESPACE", value_delimiter = ',', default_value = "kube-system", value_parser = label_or_empty)]
    exclude_namespace: Vec<String>,
    /// How long the API server waits for an answer, from 1 to 30
    #[arg(long, value_name = "SECONDS", env = "USHER_WEBHOOK_TIMEOUT", default_value = "10", value_parser = clap::value_parser!(u8).range(1..=30))]
    webhook_timeout: u8,
    /// An annotation for the webhook configurations
    #[arg(long, value_name = "KEY=VALUE", env = "USHER_WEBHOOK_ANNOTATION", value_parser = annotation)]
    webhook_annotation: Vec<(String, String)>,
    /// How long usher's own CA and certificate last. They are replaced after half of it
    #[arg(long, value_name = "DURATION", env = "USHER_CERTIFICATE_LIFETIME", default_value = "365d", value_parser = lifetime)]
    certificate_lifetime: Duration,
    /// Install the CustomResourceDefinitions of this group that are missing [default: none]
    #[arg(long, value_name = "GROUP", env = "USHER_INSTALL_CRDS", value_delimiter = ',', value_parser = defined_group())]
    install_crds: Vec<String>,
    /// How many objects rules may generate or change in a second. They delete a fifth as many
    #[arg(long, value_name = "N", env = "USHER_GENERATE_RATE", default_value = "50", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    generate_rate: u32,
    #[command(flatten)]
    reports: ReportArgs,
    #[command(flatten)]
    pub cleanup: CleanupArgs,
}

pub fn defined_group() -> PossibleValuesParser {
    definitions::groups().into()
}

pub fn label(text: &str) -> Result<String, &'static str> {
    if names::label(text).is_empty() {
        Ok(text.to_owned())
    } else {
        Err("expected at most 63 lowercase letters, digits and inner hyphens")
    }
}

fn label_or_empty(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Ok(String::new()) } else { label(text) }
}

/// The host, and the whole.
fn webhook_url(text: &str) -> Result<(String, String), &'static str> {
    let url = text.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("https"));
    let host = url.as_ref().and_then(Uri::host).filter(|_| !text.contains(['?', '#', '@']));
    let host =
        host.ok_or("expected an https URL without user or query, such as https://127.0.0.1:8443")?;
    Ok((host.trim_matches(['[', ']']).to_owned(), text.trim_end_matches('/').to_owned()))
}

fn annotation(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if (SHORTEST_LIFETIME..=LONGEST_LIFETIME).contains(&lifetime) {
        Ok(lifetime)
    } else {
        Err("expected between 10s and 100y".to_owned())
    }
}

impl RegisterArgs {
    fn own_namespace(&self) -> String {
        self.namespace.clone().or_else(cluster::pod_namespace).unwrap_or_else(|| "usher".to_owned())
    }

    /// The ServiceAccount that the chart makes for it.
    pub fn user(&self) -> Option<String> {
        self.register
            .then(|| format!("system:serviceaccount:{}:{}", self.own_namespace(), self.name))
    }

    /// The namespace and name of the break-glass switch. It is read only by a server that has been
    /// given a place of its own.
    pub fn switch(&self) -> Option<(String, String)> {
        (self.register || self.namespace.is_some())
            .then(|| (self.own_namespace(), format!("{}-break-glass", self.name)))
    }

    pub fn into_options(self, previews: bool) -> anyhow::Result<Option<runtime::Registration>> {
        if !self.register {
            anyhow::ensure!(self.webhook_url.is_none(), "--webhook-url needs --register");
            anyhow::ensure!(self.install_crds.is_empty(), "--install-crds needs --register");
            anyhow::ensure!(!self.cleanup.deletable().is_on(), "--cleanup needs --register");
            return Ok(None);
        }
        Ok(Some(runtime::Registration {
            namespace: self.own_namespace(),
            name: self.name,
            pod: self.pod.unwrap_or_default(),
            url: self.webhook_url,
            service_port: self.service_port,
            excluded_namespaces: self
                .exclude_namespace
                .into_iter()
                .filter(|it| !it.is_empty())
                .collect(),
            timeout_seconds: self.webhook_timeout,
            annotations: self.webhook_annotation.into_iter().collect(),
            certificate_lifetime: self.certificate_lifetime,
            defined_groups: self.install_crds,
            background_rate: self.generate_rate,
            deletable: self.cleanup.deletable(),
            cleanup_rate: self.cleanup.cleanup_rate,
            previews,
            reports: self.reports.into_options(),
        }))
    }
}
