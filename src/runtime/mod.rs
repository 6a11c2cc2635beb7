//! Wires the server together and owns its long-lived tasks. If one of them ends, so does the
//! process: a webhook that has stopped following its policies must not look healthy.

pub mod certificates;
mod listener;
pub mod logging;
mod sources;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::cluster::{Cluster, Lookups, ServicePrefix};
use crate::model::dialect::Settings;
use crate::store::{self, FileSource};
use crate::webhook::{self, Webhook};

/// Evaluators recurse over documents, whose depth is bounded, and need room for that.
pub const STACK_BYTES: usize = 16 << 20;

pub struct Options {
    pub policies: Vec<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    /// Absent for a development pair.
    pub tls: Option<certificates::PairFiles>,
    pub max_concurrency: usize,
    pub allowed_services: Vec<ServicePrefix>,
    pub shutdown_delay: Duration,
    pub settings: Settings,
}

/// How a server that had started came to its end.
pub enum Exit {
    Drained,
    Failed(anyhow::Error),
}

/// Serves until a signal arrives. An error means that it could not start.
pub fn serve(options: Options) -> anyhow::Result<Exit> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let exit = runtime.block_on(run(options));
    runtime.shutdown_background();
    exit
}

async fn run(options: Options) -> anyhow::Result<Exit> {
    let mut signals = Signals::new()?;
    let files = FileSource::open(options.policies)?;
    let cluster = Cluster::connect(options.kubeconfig.as_deref()).await?;
    let pair = options.tls.map_or_else(certificates::development_pair, Ok)?;
    let certificate = certificates::Reloading::open(pair)?;
    let (listener, admin) = (bind(options.listen).await?, bind(options.admin_listen).await?);
    let addresses = (listener.local_addr()?.to_string(), admin.local_addr()?.to_string());

    let lookups = Lookups::new(cluster.as_ref(), options.allowed_services);
    let webhook = Webhook::new(options.max_concurrency, lookups);
    let own_hooks: Vec<_> = store::own_hooks(&options.settings).collect();
    let mut tasks = JoinSet::new();
    sources::start(files, cluster, options.settings, &webhook, &mut tasks);
    tasks.spawn(Arc::clone(&certificate).follow_files());
    tasks.spawn(listener::serve(
        admin,
        None,
        webhook::admin_router(&webhook),
        std::future::pending(),
    ));
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let stopped = async move { stopped.await.unwrap_or_default() };
    let tls = Some(certificate.acceptor()?);
    let mut server = tokio::spawn(listener::serve(
        listener,
        tls,
        webhook::router(&webhook, &own_hooks),
        stopped,
    ));
    tracing::info!(webhook = addresses.0, admin = addresses.1, "listening");

    tokio::select! {
        () = signals.next() => {}
        ended = tasks.join_next() => return Ok(Exit::Failed(anyhow!("a background task ended: {ended:?}"))),
        ended = &mut server => return Ok(Exit::Failed(anyhow!("the server ended: {ended:?}"))),
    }
    webhook.draining.store(true, Ordering::Relaxed);
    tracing::info!("shutting down");
    let drain = async {
        // Endpoints learn of the failing probe with a lag, and send requests until they do.
        tokio::time::sleep(options.shutdown_delay).await;
        drop(stop);
        let _ = server.await;
    };
    tokio::select! {
        () = drain => {}
        () = signals.next() => tracing::warn!("a second signal cut the drain short"),
    }
    Ok(Exit::Drained)
}

async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// SIGTERM and Ctrl-C.
struct Signals {
    #[cfg(unix)]
    terminate: tokio::signal::unix::Signal,
}

impl Signals {
    fn new() -> std::io::Result<Self> {
        Ok(Self {
            #[cfg(unix)]
            terminate: tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?,
        })
    }

    async fn next(&mut self) {
        #[cfg(unix)]
        let terminate = self.terminate.recv();
        #[cfg(not(unix))]
        let terminate = std::future::pending::<()>();
        tokio::select! {
            _ = terminate => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    }
}
