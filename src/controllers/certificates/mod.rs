//! The certificate that replicas share, and the rule by which a replica starts to serve one.
//!
//! The leader replaces CA and pair together, in one write. The registration then trusts the new CA
//! beside those that any replica still serves from, and each replica changes over once that has
//! been so for a while. A rotation thus has no state of its own, and any leader can finish it.

mod pair;

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

pub use self::pair::{Certificate, Pair, issue};
pub(super) use self::pair::{decode_bundle, encode_bundle, fingerprint};
use super::install::{Install, overlay};
use super::registration::{Registered, SETTLE};
use super::{FailureLog, Latest, latest};
use crate::cluster::{ApiError, Resource, Selection, text_at};
use crate::controllers::wakeup::Wakeup;

/// For the watch to report a write of the Secret.
const WRITE_PAUSE: Duration = Duration::from_millis(250);
/// The longest that a replica which is serving lets API servers take to learn of a new CA.
const LONGEST_SETTLE: Duration = Duration::from_secs(30);

/// The pair in the Secret. One that is deleted or unreadable leaves the last good pair in use.
pub(super) fn keep_secret(install: &Arc<Install>, tasks: &mut JoinSet<()>) -> Latest<Pair> {
    let options = &install.options;
    let secrets = Resource::new("", "v1", "secrets", &options.namespace);
    let name = format!("{}-tls", options.name);
    let host = options.host();
    let mut stored = install.follow(Selection::named(secrets.clone(), "Secret", &name), tasks);
    let install = Arc::clone(install);
    let (offer, offered) = watch::channel(None);
    tasks.spawn(async move {
        let mut failure_log = FailureLog::new("write the certificate's Secret");
        let mut renewals = install.leads_until.subscribe();
        loop {
            // Either comes at least every few seconds to a replica that can lead.
            tokio::select! {
                _ = stored.changed() => {}
                _ = renewals.changed() => {}
            }
            let Some(stored) = latest(&stored) else { continue };
            let secret = stored.get(&name);
            let pair = secret.and_then(read).filter(|pair| pair.is_valid(&host, Duration::ZERO));
            let half = install.options.certificate_lifetime / 2;
            let is_due = pair.as_ref().is_none_or(|pair| !pair.is_valid(&host, half));
            if let Some(pair) = pair.filter(|pair| offer.borrow().as_deref() != Some(pair)) {
                offer.send_replace(Some(Arc::new(pair)));
            }
            if is_due && install.leads() {
                failure_log.check(replace(&install, &secrets, &name, secret.cloned()).await);
                sleep(WRITE_PAUSE).await;
            }
        }
    });
    offered
}

fn read(secret: &Value) -> Option<Pair> {
    let key = BASE64_STANDARD.decode(text_at(secret, "/data/tls.key")).ok()?;
    let [chain, authorities] =
        ["/data/tls.crt", "/data/ca.crt"].map(|key| decode_bundle(text_at(secret, key)));
    Pair::new(chain, PrivateKeyDer::from_pem_slice(&key).ok()?, authorities).ok()
}

/// Fails, and changes nothing, if the Secret is no longer as it was `known`.
async fn replace(
    install: &Install,
    secrets: &Resource,
    name: &str,
    known: Option<Value>,
) -> Result<(), ApiError> {
    let options = &install.options;
    let issued = issue(vec![options.host()], options.certificate_lifetime);
    let issued = issued.map_err(|error| error.to_string())?;
    let data =
        [("ca.crt", issued.authority), ("tls.crt", issued.certificate), ("tls.key", issued.key)];
    let data = Value::from_iter(data.map(|(key, pem)| (key, BASE64_STANDARD.encode(pem))));
    // One that is no better than the last would be replaced again and again.
    if !read(&json!({"data": data}))
        .is_some_and(|pair| pair.is_valid(&options.host(), Duration::ZERO))
    {
        return Err(format!("no certificate can name {}", options.host()).into());
    }
    let written = match known {
        Some(mut secret) => {
            overlay(&mut secret, json!({"data": data}));
            install.cluster.update(secrets, &secret).await
        }
        None => {
            let metadata = install.metadata(name).await?;
            let secret = json!({"metadata": metadata, "type": "kubernetes.io/tls", "data": data});
            install.cluster.create(secrets, &secret).await
        }
    };
    match written {
        Ok(_) => tracing::info!(secret = name, "made a new CA and certificate"),
        Err(error) if error.code == Some(409) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Starts to serve the newest pair once the API server trusts it.
pub(super) async fn adopt(
    install: Arc<Install>,
    offered: Latest<Pair>,
    registered: Latest<Registered>,
    serving: watch::Sender<Option<Arc<Pair>>>,
) {
    let longest_wait = (install.options.certificate_lifetime / 20).clamp(SETTLE, LONGEST_SETTLE);
    let mut wakeup = Wakeup::new(Duration::ZERO).on(&offered).on(&registered);
    let mut due = None;
    loop {
        wakeup.wait(due.take()).await;
        let (Some(new), Some(registered)) = (latest(&offered), latest(&registered)) else {
            continue;
        };
        let old = serving.borrow().clone();
        let wait = match &old {
            Some(old) if *old == new => continue,
            // Nothing is lost by leaving a pair that does not work.
            Some(old) if registered.trusts_for(old).is_none() => Duration::ZERO,
            Some(_) => longest_wait,
            None => SETTLE,
        };
        match registered.trusts_for(&new).map(|trusted| wait.saturating_sub(trusted)) {
            Some(Duration::ZERO) => drop(serving.send_replace(Some(new))),
            left => due = left.map(|left| Instant::now() + left),
        }
    }
}
