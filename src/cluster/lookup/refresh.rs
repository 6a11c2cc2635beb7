//! Keeps one cache current: by a watch, or by repeating a call.
//!
//! At the first failure the view is withdrawn, and it comes back only from a fresh list or answer.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use usher_core::json::{Arena, Json, OwnedJson};
use usher_engine::reflector::{Store, Update};

use super::cache::CacheHandle;
use super::call::{LookupClient, NO_CLUSTER, Outgoing};
use super::past_the_limit;
use super::quota::{Quota, Reservation};
use super::source::{self, Objects, RBAC, Resource, Source, View, kind_in};
use super::synced::Syncer;
use crate::cluster::backoff::Backoff;
use crate::cluster::list_watch::ListWatch;
use crate::cluster::{Change, Cluster, Selection};

const LONGEST_RETRY: Duration = Duration::from_secs(60);
const CALL_TIME: Duration = Duration::from_secs(30);
const SHORTEST_REFRESH: Duration = Duration::from_secs(1);
const REDISCOVER: Duration = Duration::from_secs(10 * 60);
/// The least time between two views, each of which costs a pass over the objects.
pub const MIN_INTERVAL: Duration = Duration::from_millis(20);

/// The changes that may wait, and that one view may take in.
pub const BATCH: usize = 256;

/// Keeps one cache current for ever.
pub async fn run(handle: &CacheHandle, caller: &LookupClient, bytes: &Quota) {
    let refresher = Refresher { handle, caller, bytes };
    let mut backoff = Backoff::up_to(LONGEST_RETRY);
    let mut logged = String::new();
    loop {
        let started = Instant::now();
        let Err(cause) = refresher.follow().await;
        handle.publish(None);
        if started.elapsed() > LONGEST_RETRY {
            backoff.reset();
        }
        if cause != logged {
            let cache = name(&handle.source);
            // A policy's variables may have put Secret data into a call, and the server quotes it.
            // The request's own call gives the cause, where the redactor sees it.
            let shown = (!matches!(handle.source, Source::Call(..))).then_some(&*cause);
            tracing::warn!(
                cache,
                cause = shown,
                "cannot keep a cache; each request makes its own call"
            );
            logged = cause;
        }
        sleep(backoff.next_pause()).await;
    }
}

fn name(source: &Source) -> String {
    match source {
        Source::Namespaces => "namespaces".to_owned(),
        Source::RoleBindings => "rolebindings".to_owned(),
        Source::ClusterRoleBindings => "clusterrolebindings".to_owned(),
        Source::ConfigMap { namespace, name } => format!("configmap {namespace}/{name}"),
        Source::Objects(resource) | Source::Table { resource, .. } => resource.plural.clone(),
        Source::Discovery(_) | Source::Served => "discovery".to_owned(),
        Source::Synced { kind, .. } => kind.clone(),
        Source::Call(..) => "shared call".to_owned(),
    }
}

struct Refresher<'f> {
    handle: &'f CacheHandle,
    caller: &'f LookupClient,
    bytes: &'f Quota,
}

impl Refresher<'_> {
    async fn follow(&self) -> Result<Infallible, String> {
        let everywhere = |group, plural| Resource::new(group, "v1", plural, "");
        match &self.handle.source {
            Source::Namespaces => self.watch(&everywhere("", "namespaces"), "Namespace", "").await,
            Source::RoleBindings => {
                self.watch(&everywhere(RBAC, "rolebindings"), "RoleBinding", "").await
            }
            Source::ClusterRoleBindings => {
                self.watch(&everywhere(RBAC, "clusterrolebindings"), "ClusterRoleBinding", "").await
            }
            Source::ConfigMap { namespace, name } => {
                let resource = Resource::new("", "v1", "configmaps", namespace);
                self.watch(&resource, "ConfigMap", name).await
            }
            Source::Objects(resource) => {
                let discovery = self.call(&resource.discovery(), &self.reserve()).await?;
                let kind = kind_in(discovery.get(), &resource.plural);
                let kind = kind.ok_or("the cluster does not serve this resource")?;
                self.watch(resource, kind.text(), "").await
            }
            Source::Table { resource, kind, .. } => self.watch(resource, kind, "").await,
            Source::Synced { api_version, kind } => {
                match Syncer::new(self.handle, self.caller, self.bytes).run(api_version, kind).await {}
            }
            Source::Served => loop {
                let discovery = self.caller.discover(Instant::now() + CALL_TIME).await?;
                self.handle.publish(Some(View::Served(discovery)));
                sleep(REDISCOVER).await;
            },
            Source::Discovery(call) => self.repeat(call, REDISCOVER).await,
            Source::Call(call, refresh) => self.repeat(call, SHORTEST_REFRESH.max(*refresh)).await,
        }
    }

    fn reserve(&self) -> Reservation {
        reserve(self.bytes, &self.handle.source)
    }

    async fn call(&self, call: &Outgoing, bytes: &Reservation) -> Result<OwnedJson, String> {
        let deadline = Instant::now() + CALL_TIME;
        let answer =
            timeout(CALL_TIME, self.caller.send(call, bytes, deadline, OwnedJson::new)).await;
        Ok(answer.map_err(|_| past_the_limit("30 s"))??)
    }

    async fn repeat(&self, call: &Outgoing, refresh: Duration) -> Result<Infallible, String> {
        loop {
            let bytes = self.reserve();
            bytes.take(call.size())?;
            self.handle.publish(Some(View::Value(self.call(call, &bytes).await?)));
            sleep(refresh).await;
        }
    }

    /// Watches the object of this `name`, or all of them if it is empty.
    async fn watch(&self, of: &Resource, kind: &str, name: &str) -> Result<Infallible, String> {
        let cluster = Cluster { client: self.caller.cluster.clone().ok_or(NO_CLUSTER)? };
        let selection = match name {
            "" => Selection::all(of.clone(), kind),
            name => Selection::named(of.clone(), kind, name),
        };
        let (sender, changes) = mpsc::channel(BATCH);
        let report = |change| async { drop(sender.send(change).await) };
        let mut objects = ListWatch::new(&cluster, &selection);
        tokio::select! {
            error = objects.follow(&report) => Err(error.message),
            ended = self.publish(changes) => ended,
        }
    }

    async fn publish(&self, mut changes: mpsc::Receiver<Change>) -> Result<Infallible, String> {
        let source = self.handle.source.clone();
        let mut reflector =
            Reflector { source, quota: self.bytes.clone(), store: Store::default() };
        loop {
            let mut batch = Vec::new();
            changes.recv_many(&mut batch, BATCH).await;
            let work = tokio::task::spawn_blocking(move || (reflector.apply(batch), reflector));
            let view;
            (view, reflector) = work.await.map_err(|error| error.to_string())?;
            if let Some(view) = view? {
                self.handle.publish(Some(view));
                sleep(MIN_INTERVAL).await;
            }
        }
    }
}

fn reserve(quota: &Quota, source: &Source) -> Reservation {
    quota.reserve(source.flow()).up_to(64 << 20, "64 MiB for one cache")
}

/// Turns the changes of one watch into views.
struct Reflector {
    source: Source,
    quota: Quota,
    /// The fields of each object that are ever read, and the memory that they take.
    store: Store<(Objects, Option<Reservation>)>,
}

impl Reflector {
    /// The new view, if there is one.
    fn apply(&mut self, batch: Vec<Change>) -> Result<Option<View>, String> {
        let Self { source, quota, store } = self;
        let mut has_changed = false;
        for change in batch {
            let arena = Arena::new();
            let new = change.applied().map(|object| source.essentials(&arena, object));
            let mut reserved = Ok(());
            let update = store.apply(&change, |(objects, bytes), object| {
                let key = key(object);
                if objects.get(&*key).map(|old| old.get()) == new {
                    return false;
                }
                let bytes = bytes.get_or_insert_with(|| reserve(quota, source));
                objects.remove(&*key).inspect(|old| bytes.give_back(size(old.get())));
                reserved = bytes.take(new.map_or(0, size));
                objects.extend(new.map(|new| (key.into(), Arc::new(OwnedJson::new(new)))));
                true
            });
            reserved?;
            has_changed |= update != Update::None;
            // The published view would be stale for as long as the list takes.
            if store.is_relisting() && store.current().is_some() {
                return Err("the watch lost its place".to_owned());
            }
        }
        Ok(store.current().filter(|_| has_changed).map(|(objects, _)| source.view(objects)))
    }
}

fn key(object: Json<'_>) -> String {
    let metadata = object.at("metadata");
    source::key(metadata.at("namespace").text(), metadata.at("name").text())
}

/// About the bytes that a value takes.
pub fn size(value: Json<'_>) -> usize {
    let members = value.members().iter().map(|(key, value)| size(Json::String(key)) + size(*value));
    let items = value.items().iter().map(|item| size(*item));
    size_of::<Json<'_>>() + value.text().len() + members.chain(items).sum::<usize>()
}
