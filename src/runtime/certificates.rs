//! The serving certificate: loading it, following its files, and making one for development.
//!
//! The files are read anew on a timer, not watched, since a mounted Secret changes by swapping a
//! symlink. A pair that is broken or half-written never replaces one that works.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

const POLL: Duration = Duration::from_millis(500);
const DEVELOPMENT_NAMES: [&str; 4] = ["localhost", "127.0.0.1", "::1", "usher.usher.svc"];

#[expect(deprecated, reason = "the client of the cluster uses ring, and rustls takes one provider")]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[derive(Clone, Debug)]
pub struct PairFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl PairFiles {
    fn inside(folder: &Path) -> Self {
        Self { certificate: folder.join("tls.crt"), key: folder.join("tls.key") }
    }

    fn load(&self) -> anyhow::Result<CertifiedKey> {
        let (certificate, key) = (self.certificate.display(), self.key.display());
        let chain = CertificateDer::pem_file_iter(&self.certificate)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .with_context(|| format!("cannot read the certificate {certificate}"))?;
        anyhow::ensure!(!chain.is_empty(), "{certificate} holds no PEM certificate");
        let private = PrivateKeyDer::from_pem_file(&self.key)
            .with_context(|| format!("cannot read the private key {key}"))?;
        CertifiedKey::from_der(chain, private, &provider())
            .with_context(|| format!("{certificate} and {key} are no usable pair"))
    }
}

#[derive(Debug)]
pub struct Reloading {
    files: PairFiles,
    current: ArcSwap<CertifiedKey>,
}

impl Reloading {
    pub fn open(files: PairFiles) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self { current: ArcSwap::from_pointee(files.load()?), files }))
    }

    pub fn acceptor(self: Arc<Self>) -> anyhow::Result<TlsAcceptor> {
        let builder = rustls::ServerConfig::builder_with_provider(Arc::new(provider()));
        let mut config = builder
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    pub async fn follow_files(self: Arc<Self>) {
        let mut last_failure = None;
        loop {
            tokio::time::sleep(POLL).await;
            let files = self.files.clone();
            let Ok(loaded) = tokio::task::spawn_blocking(move || files.load()).await else {
                return;
            };
            let failure = loaded.as_ref().err().map(|error| format!("{error:#}"));
            if let Some(cause) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::error!(cause, "cannot reload the certificate; the old one keeps serving");
            }
            last_failure = failure;
            if let Some(pair) = loaded.ok().filter(|pair| pair.cert != self.current.load().cert) {
                self.current.store(Arc::new(pair));
                tracing::info!("certificate reloaded");
            }
        }
    }
}

impl ResolvesServerCert for Reloading {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.load_full())
    }
}

/// The pair under `certs/`, made first if there is none.
pub fn development_pair() -> anyhow::Result<PairFiles> {
    let folder = Path::new("certs");
    let files = PairFiles::inside(folder);
    if !files.certificate.exists() && !files.key.exists() {
        generate(folder)?;
    }
    tracing::warn!(
        ca = "certs/ca.crt",
        "no --tls-cert given; serving a development certificate from certs/"
    );
    Ok(files)
}

/// Writes `ca.crt`, `tls.crt` and `tls.key`. The key of the CA is not kept, so trusting that CA
/// trusts this one certificate.
pub fn generate(folder: &Path) -> anyhow::Result<()> {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "usher development CA");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut serving = CertificateParams::new(DEVELOPMENT_NAMES.map(String::from))?;
    serving.distinguished_name.push(DnType::CommonName, "usher");
    serving.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    serving.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let certificate = serving.signed_by(&key, &authority)?;

    let files = PairFiles::inside(folder);
    let write_all = || {
        std::fs::create_dir_all(folder)?;
        write_private(&files.key, &key.serialize_pem())?;
        std::fs::write(&files.certificate, certificate.pem())?;
        std::fs::write(folder.join("ca.crt"), authority.pem())
    };
    write_all()
        .with_context(|| format!("cannot write a development certificate to {}", folder.display()))
}

fn write_private(path: &Path, text: &str) -> std::io::Result<()> {
    let mut options = std::fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    std::io::Write::write_all(
        &mut options.write(true).create(true).truncate(true).open(path)?,
        text.as_bytes(),
    )
}
