//! The TLS side of the webhook: the files that were given, and what a new connection is served.
//!
//! The files are read anew on a timer, not watched, since a mounted Secret changes by swapping a
//! symlink. Files that are broken or half-written never replace what works.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwapOption;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::SingleCertAndKey;
use rustls::{RootCertStore, ServerConfig};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::cluster::tls::{self, provider};
use crate::controllers::Latest;
use crate::controllers::certificates::{Certificate, Pair, issue};
use crate::replica_state::ReplicaState;

const POLL: Duration = Duration::from_millis(500);
const DEVELOPMENT_NAMES: [&str; 4] = ["localhost", "127.0.0.1", "::1", "usher.usher.svc"];
const DEVELOPMENT_LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);

/// The TLS configuration for new connections. Absent until there is a certificate.
pub type Tls = ArcSwapOption<ServerConfig>;

/// The paths of a serving certificate and its key.
#[derive(Clone, Debug)]
pub struct PairFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The CAs to register.
    pub authority: Option<PathBuf>,
}

fn read_certificates(path: &Path) -> anyhow::Result<Vec<Certificate>> {
    let certificates = Certificate::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| format!("cannot read the certificate {}", path.display()))?;
    anyhow::ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(certificates)
}

impl PairFiles {
    fn inside(folder: &Path) -> Self {
        Self { certificate: folder.join("tls.crt"), key: folder.join("tls.key"), authority: None }
    }

    fn load(&self, current: Option<&Pair>) -> anyhow::Result<Pair> {
        let certificate = self.certificate.display();
        let key = self.key.display();
        let chain = read_certificates(&self.certificate)?;
        let private = PrivateKeyDer::from_pem_file(&self.key)
            .with_context(|| format!("cannot read the private key {key}"))?;
        let authorities = self.authority.as_deref().map(read_certificates).transpose()?;
        // Checking a key takes a millisecond, and the files are read twice a second.
        if let Some(current) = current.filter(|current| current.is_made_of(&chain, &private)) {
            return Ok(current.with_authorities(authorities.unwrap_or_default()));
        }
        match Pair::new(chain, private, authorities.unwrap_or_default()) {
            Err(error) if tls::is_about_version(&error) => {
                anyhow::bail!("cannot serve {certificate}: {}", tls::VERSION_1)
            }
            pair => pair.with_context(|| format!("{certificate} and {key} are no usable pair")),
        }
    }

    /// `host` is the name under which the pair is registered, if it is.
    pub fn follow(
        self,
        host: Option<String>,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<Latest<Pair>> {
        let is_valid = move |pair: &Pair| {
            host.as_ref().is_some_and(|host| pair.is_valid(host, Duration::ZERO))
        };
        let load = move |current: Option<&Pair>| {
            let pair = self.load(current)?;
            let is_worse = current
                .is_some_and(|current| *current != pair && is_valid(current) && !is_valid(&pair));
            anyhow::ensure!(
                !is_worse,
                "{} does not fit the CA or the registered name",
                self.certificate.display()
            );
            Ok(pair)
        };
        follow("certificate", load, tasks)
    }
}

/// The first load must succeed. `load` is given what is in use.
fn follow<T: PartialEq + Send + Sync + 'static>(
    what: &'static str,
    load: impl Fn(Option<&T>) -> anyhow::Result<T> + Send + Sync + 'static,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Latest<T>> {
    let (sender, receiver) = watch::channel(Some(Arc::new(load(None)?)));
    let load = Arc::new(load);
    tasks.spawn(async move {
        let mut last_failure = None;
        loop {
            tokio::time::sleep(POLL).await;
            let load = Arc::clone(&load);
            let current = sender.borrow().clone();
            let Ok(loaded) = tokio::task::spawn_blocking(move || load(current.as_deref())).await
            else {
                return;
            };
            let failure = loaded.as_ref().err().map(|error| format!("{error:#}"));
            if let Some(cause) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::error!(cause, "cannot reload the {what}; the old one keeps serving");
            }
            last_failure = failure;
            if let Some(new) = loaded.ok().filter(|new| sender.borrow().as_deref() != Some(new)) {
                sender.send_replace(Some(Arc::new(new)));
            }
        }
    });
    Ok(receiver)
}

/// Keeps the result equal to `serving`. With `client_ca`, only its clients can connect.
pub fn serve(
    mut serving: Latest<Pair>,
    client_ca: Option<PathBuf>,
    replica_state: Arc<ReplicaState>,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Arc<Tls>> {
    let load = move |_: Option<&Vec<Certificate>>| {
        let Some(path) = &client_ca else { return Ok(Vec::new()) };
        let authorities = read_certificates(path)?;
        roots(&authorities).with_context(|| format!("{} holds no usable CA", path.display()))?;
        Ok(authorities)
    };
    let mut clients = follow("client CA", load, tasks)?;
    let tls = Arc::new(Tls::empty());
    let shared = Arc::clone(&tls);
    let update = move |serving: &Latest<Pair>, clients: &Latest<Vec<Certificate>>| {
        let (Some(pair), Some(clients)) = (serving.borrow().clone(), clients.borrow().clone())
        else {
            return anyhow::Ok(());
        };
        if shared.swap(Some(Arc::new(configure(&pair, &clients)?))).is_some() {
            tracing::info!("certificate reloaded");
        }
        replica_state
            .certificate_expiry
            .store(pair.expiry().unwrap_or(i64::MAX).max(1), Ordering::Relaxed);
        Ok(())
    };
    update(&serving, &clients)?;
    tasks.spawn(async move {
        loop {
            let changed = tokio::select! {
                changed = serving.changed() => changed,
                changed = clients.changed() => changed,
            };
            if changed.is_err() || update(&serving, &clients).is_err() {
                return;
            }
        }
    });
    Ok(tls)
}

fn roots(authorities: &[Certificate]) -> Result<RootCertStore, rustls::Error> {
    let mut roots = RootCertStore::empty();
    authorities.iter().try_for_each(|authority| roots.add(authority.clone()))?;
    Ok(roots)
}

/// Each has its own sessions, so none is resumed under a client CA that has been replaced.
fn configure(pair: &Pair, clients: &[Certificate]) -> anyhow::Result<ServerConfig> {
    let verifier = match clients {
        [] => WebPkiClientVerifier::no_client_auth(),
        _ => WebPkiClientVerifier::builder_with_provider(roots(clients)?.into(), provider())
            .build()?,
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(Arc::clone(&pair.key))));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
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

/// Writes `ca.crt`, `tls.crt` and `tls.key`.
pub fn generate(folder: &Path) -> anyhow::Result<()> {
    let issued = issue(DEVELOPMENT_NAMES.map(String::from).into(), DEVELOPMENT_LIFETIME)?;
    let files = PairFiles::inside(folder);
    let write_all = || {
        std::fs::create_dir_all(folder)?;
        write_private(&files.key, &issued.key)?;
        std::fs::write(&files.certificate, &issued.certificate)?;
        std::fs::write(folder.join("ca.crt"), &issued.authority)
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
