//! The flags for image registries, and the provider that they give.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use usher_images::TrustRoot;
use usher_images::question::{CredentialProvider, SecretName};

use crate::cluster::http::{AllowedHost, HttpSettings, ServicePrefix, Url};
use crate::providers::Outside;
use crate::registry::{self, OperatorTrust};

/// How registries are reached, and whom usher trusts where a policy does not say.
#[derive(Args, Clone)]
#[command(next_help_heading = "Images")]
pub struct RegistryArgs {
    /// A registry that may be at a loopback or link-local address, and may speak plain HTTP [default: none]
    #[arg(long, value_name = "HOST[:PORT]", env = "USHER_ALLOW_REGISTRY", value_delimiter = ',', value_parser = optional::<AllowedHost>)]
    allow_registry: Vec<Option<AllowedHost>>,
    /// CAs in PEM to trust for registries and services, besides those of the system
    #[arg(long, value_name = "FILE", env = "USHER_REGISTRY_CA_FILE")]
    registry_ca_file: Option<PathBuf>,
    /// A pull Secret for all cluster-wide policies. Without a namespace, it is in that of --kyverno-config
    #[arg(long, value_name = "[NS/]NAME", env = "USHER_IMAGE_PULL_SECRET", value_delimiter = ',')]
    image_pull_secret: Vec<String>,
    /// Where else cluster-wide policies get credentials from; '' for nowhere
    #[arg(long, value_name = "NAME", env = "USHER_REGISTRY_CREDENTIAL_HELPER", value_delimiter = ',', default_value = "default,amazon,azure,google,github", value_parser = ["default", "amazon", "azure", "google", "github", ""], hide_possible_values = true)]
    registry_credential_helper: Vec<String>,
    /// How long a verified signature or attestation of a digest is kept
    #[arg(long, value_name = "DURATION", env = "USHER_IMAGE_CACHE_LIFETIME", default_value = "1h", value_parser = lifetime)]
    image_cache_lifetime: Duration,
    /// A trusted_root.json of Sigstore [default: that of the public instance, built in]
    #[arg(long, value_name = "FILE", env = "USHER_TRUSTED_ROOT", conflicts_with = "tuf_mirror")]
    trusted_root: Option<PathBuf>,
    /// Get the trust root from this TUF repository, such as https://tuf-repo-cdn.sigstore.dev
    #[arg(long, value_name = "URL", env = "USHER_TUF_MIRROR")]
    tuf_mirror: Option<Url>,
    /// The root.json of that repository [default: that of Sigstore's, built in]
    #[arg(long, value_name = "FILE", env = "USHER_TUF_ROOT", requires = "tuf_mirror")]
    tuf_root: Option<PathBuf>,
}

/// An empty variable allows nothing.
pub fn optional<T: std::str::FromStr>(text: &str) -> Result<Option<T>, T::Err> {
    (!text.is_empty()).then(|| text.parse()).transpose()
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    Some(lifetime)
        .filter(|it| *it <= Duration::from_hours(24 * 30))
        .ok_or_else(|| "expected at most 30d".to_owned())
}

impl RegistryArgs {
    /// Reads the files that the flags name. `http` has the services that are allowed.
    pub fn into_outside(
        self,
        mut http: HttpSettings,
        secret_namespace: &str,
    ) -> anyhow::Result<Outside> {
        let cannot_read = |path: &PathBuf| format!("cannot read {}", path.display());
        if let Some(path) = &self.registry_ca_file {
            let all = CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect::<Result<Vec<_>, _>>);
            http.roots = all.with_context(|| cannot_read(path))?;
            anyhow::ensure!(
                !http.roots.is_empty(),
                "{} holds no certificate in PEM",
                path.display()
            );
        }
        if let Some(path) = &self.trusted_root {
            let text = std::fs::read_to_string(path).with_context(|| cannot_read(path))?;
            TrustRoot::from_json(&text).with_context(|| cannot_read(path))?;
        }
        if let Some(path) = &self.tuf_root {
            let bytes = std::fs::read(path).with_context(|| cannot_read(path))?;
            sigstore_tuf::TrustedMetadataSet::from_root(&bytes)
                .with_context(|| cannot_read(path))?;
        }
        http.registries = self.allow_registry.into_iter().flatten().collect();
        let is_named =
            |(name, _): &(&str, _)| self.registry_credential_helper.iter().any(|it| it == name);
        let secrets = self.image_pull_secret.iter().filter(|name| !name.is_empty());
        let registries = registry::Settings {
            secret_namespace: secret_namespace.to_owned(),
            secrets: secrets.map(|name| SecretName::parse(name)).collect(),
            providers: CredentialProvider::NAMES
                .into_iter()
                .filter(is_named)
                .map(|(_, it)| it)
                .collect(),
            cache_lifetime: self.image_cache_lifetime,
            trust: match (self.trusted_root, self.tuf_mirror) {
                (Some(path), _) => OperatorTrust::File(path),
                (None, Some(mirror)) => OperatorTrust::Tuf(mirror, self.tuf_root),
                (None, None) => OperatorTrust::BuiltIn,
            },
        };
        Ok(Outside { http, registries: Some(registries) })
    }
}

/// The same for a command, which contacts no registry unless it is told to.
#[derive(Args, Clone)]
#[command(next_help_heading = "Images")]
pub struct OptionalRegistryArgs {
    /// Read image registries, to verify images and for imageRegistry and image.GetMetadata
    #[arg(long, env = "USHER_REGISTRY")]
    registry: bool,
    /// What Rego and Providers may call, and with --registry a Rekor log, TUF mirror, KMS or revocation list [default: none]
    #[arg(long, value_name = "URL-PREFIX", env = "USHER_ALLOW_SERVICE", value_delimiter = ',', value_parser = optional::<ServicePrefix>)]
    allow_service: Vec<Option<ServicePrefix>>,
    #[command(flatten)]
    registries: RegistryArgs,
}

impl OptionalRegistryArgs {
    /// Nothing without `--registry` and `--allow-service`.
    pub fn outside(&self, settings: &super::SettingsArgs) -> anyhow::Result<Option<Outside>> {
        let namespaced_services = Vec::from_iter(self.allow_service.iter().flatten().cloned());
        if !self.registry && namespaced_services.is_empty() {
            return Ok(None);
        }
        let http = HttpSettings { namespaced_services, ..HttpSettings::default() };
        let outside = self.registries.clone().into_outside(http, settings.kyverno_namespace())?;
        Ok(Some(Outside { registries: outside.registries.filter(|_| self.registry), ..outside }))
    }
}
