//! The providers of this binary. A new one is a field of [`Outside`] and an item of its list.

use std::sync::Arc;

use crate::cluster::http::{Http, HttpSettings};
use crate::cluster::provider::Provider;
use crate::cluster::{Cluster, Lookups, Services};
use crate::registry::{self, Registries};

/// All that usher may call besides the API server.
#[derive(Clone)]
pub struct Outside {
    pub http: HttpSettings,
    /// Absent where no registry is read.
    pub registries: Option<registry::Settings>,
}

impl Outside {
    pub fn into_lookups(self, cluster: Option<&Cluster>) -> Lookups {
        let http = Arc::new(Http::new(self.http));
        let mut providers: Vec<Arc<dyn Provider>> = vec![Arc::new(Services(Arc::clone(&http)))];
        if let Some(settings) = self.registries {
            providers.push(Arc::new(Registries::new(
                settings,
                Arc::clone(&http),
                cluster.cloned(),
            )));
        }
        Lookups::new(cluster, http, providers)
    }
}
