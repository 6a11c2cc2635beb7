//! A steady stream of good and of violating writes, with a record of what became of them.
//!
//! A good object has the label `team`, and a violating one does not.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams};
use serde_json::json;
use tokio::task::JoinSet;

use super::control_plane::ControlPlane;
use super::wait;

const PACE: Duration = Duration::from_millis(100);

/// A good write that was not stored.
#[derive(Debug)]
pub struct Failure {
    pub during: Range<Instant>,
    /// Absent if the API server did not answer.
    pub code: Option<u16>,
    pub message: String,
}

#[derive(Default)]
struct Record {
    stored: usize,
    denied: usize,
    failures: Vec<Failure>,
    /// Violating writes that the API server took.
    admitted: Vec<String>,
}

pub struct Traffic {
    api: Api<DynamicObject>,
    record: Arc<Mutex<Record>>,
    _writers: JoinSet<()>,
}

impl Traffic {
    /// Creates objects of a kind in a namespace until it is dropped.
    pub async fn start(
        plane: &ControlPlane,
        namespace: &str,
        [group, version, kind]: [&str; 3],
    ) -> Self {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api = Api::namespaced_with(plane.client().await, namespace, &resource);
        let (record, mut writers) = (Arc::<Mutex<Record>>::default(), JoinSet::new());
        for is_good in [true, true, false, false] {
            let labels = if is_good { json!({"team": "shop"}) } else { json!({}) };
            let metadata = json!({"generateName": "traffic-", "labels": labels});
            let object =
                json!({"apiVersion": resource.api_version, "kind": kind, "metadata": metadata});
            let object = serde_json::from_value(object).unwrap();
            writers.spawn(write(api.clone(), object, is_good, Arc::clone(&record)));
        }
        Self { api, record, _writers: writers }
    }

    /// Waits until some more good writes have been stored and some more violating ones denied.
    pub async fn flow(&self) {
        let counts = || self.record.lock().map(|record| (record.stored, record.denied)).unwrap();
        let (stored, denied) = counts();
        wait::until_ok("traffic", async || match counts() {
            now if now.0 >= stored + 10 && now.1 >= denied + 10 => Ok(()),
            _ => Err(format!("{:?}", self.record.lock().unwrap().failures.last())),
        })
        .await;
    }

    /// Asserts that traffic flows, that no violating object has been stored, and that each good
    /// write since the last check either was stored or `may_fail`.
    pub async fn check(&self, scenario: &str, may_fail: impl Fn(&Failure) -> bool) {
        self.flow().await;
        let violating = self.api.list_metadata(&ListParams::default().labels("!team")).await;
        assert_eq!(violating.unwrap().items.len(), 0, "{scenario}: violating objects are stored");
        let mut record = self.record.lock().unwrap();
        assert_eq!(record.admitted, [""; 0], "{scenario}: violating writes were admitted");
        let failures: Vec<_> =
            record.failures.drain(..).filter(|it| !may_fail(it)).take(5).collect();
        assert!(failures.is_empty(), "{scenario}: good writes failed: {failures:#?}");
    }

    /// How many stored objects a label selector selects.
    pub async fn count(&self, selector: &str) -> usize {
        self.api.list_metadata(&ListParams::default().labels(selector)).await.unwrap().items.len()
    }
}

async fn write(
    api: Api<DynamicObject>,
    object: DynamicObject,
    is_good: bool,
    record: Arc<Mutex<Record>>,
) {
    loop {
        tokio::time::sleep(PACE).await;
        let started = Instant::now();
        let result = api.create(&PostParams::default(), &object).await;
        let mut record = record.lock().unwrap();
        match result {
            Ok(_) if is_good => record.stored += 1,
            Ok(stored) => record.admitted.extend(stored.metadata.name),
            Err(error) if is_good => record.failures.push(Failure {
                during: started..Instant::now(),
                code: if let kube::Error::Api(status) = &error { Some(status.code) } else { None },
                message: error.to_string(),
            }),
            Err(error) => {
                record.denied += usize::from(error.to_string().contains("denied the request"))
            }
        }
    }
}
