//! The Kubernetes API server, and the services and providers that policies call. No type of the kube client
//! leaves this module.

mod backoff;
mod connect;
mod definitions;
mod discovery;
mod history;
pub mod http;
mod list_watch;
mod lookup;
pub mod memo;
mod objects;
mod pages;
mod request;
mod retry;
pub mod tls;
mod watch;

pub use backoff::{Backoff, KeyedBackoff};
pub use connect::{inside_pod, pod_namespace};
pub use definitions::Definitions;
pub use list_watch::Selection;
pub use lookup::{Lookups, RequestLookups, Resource, Revisions, Services, provider};
pub use objects::text_at;
pub use request::ApiError;
pub use usher_engine::reflector::Change;

/// A client of one API server.
#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
}
