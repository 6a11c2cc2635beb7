//! The providers of this binary. A new one is a field of [`Outside`] and an item of its list.

use std::sync::Arc;

use crate::cluster::http::{Http, HttpSettings};
use crate::cluster::provider::Provider;
use crate::cluster::{Cluster, Lookups};
use crate::registry::{self, Registries};

/// All that usher may call besides the API server.
#[derive(Clone)]
pub struct Outside {
    pub http: HttpSettings,
    pub registries: registry::Settings,
}

impl Outside {
    pub fn into_lookups(self, cluster: Option<&Cluster>) -> Lookups {
        let http = Arc::new(Http::new(self.http));
        let providers: Vec<Arc<dyn Provider>> =
            vec![Arc::new(Registries::new(self.registries, Arc::clone(&http), cluster.cloned()))];
        Lookups::new(cluster, http, providers)
    }
}
