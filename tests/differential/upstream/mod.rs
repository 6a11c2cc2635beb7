//! The programs that define the right verdict, around one throwaway control plane.

mod api_server;
pub mod kyverno;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use self::api_server::ApiServer;
use self::kyverno::Kyverno;
use crate::outcome::{Effect, Outcome};
use crate::suite::Suite;
use crate::support::control_plane::ControlPlane;
pub use crate::support::kyverno_server::EXCEPTION_NAMESPACE;
use crate::support::{kyverno_server, wait};

/// The suites that are worked on at one time.
pub const CONCURRENCY: usize = 6;

/// Who judges the requests of a dialect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Upstream {
    Kyverno,
    ApiServer,
}

/// What policies may look up, for suites in these namespaces. usher gets the same as files.
pub fn surroundings(namespaces: &[String]) -> Vec<Value> {
    let config_map = |namespace: &str, name: &str, data: Value| {
        crate::support::kyverno::config_map(namespace, name, data)
    };
    let mut documents = Vec::new();
    for name in namespaces {
        let labels = json!({"tier": "web", "env": "prod", "kubernetes.io/metadata.name": name});
        documents.push(crate::support::api::namespace(name, labels));
        let data = json!({
            "text": "web", "count": "3", "empty": "", "list": "[\"web\", \"db\"]",
            "map": "{pool: batch, size: 2}", "flag": "true",
        });
        documents.push(config_map(name, "settings", data));
    }
    documents.push(config_map("kyverno", "kyverno", json!({"resourceFilters": ""})));
    documents.push(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "alice-views"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": "alice"}],
    }));
    documents
}

fn custom_kind(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}},
            ],
        },
    })
}

/// kube-apiserver, and Kyverno if a dialect needs it. Both stop on drop.
pub struct Cluster {
    kyverno: Option<Kyverno>,
    api: ApiServer,
    _plane: ControlPlane,
}

impl Cluster {
    pub async fn start(namespaces: &[String], needs_kyverno: bool) -> Result<Self, String> {
        let files = needs_kyverno.then(kyverno_server::Files::find).transpose()?;
        let plane = ControlPlane::start().await.ok_or("there is no control plane")?;
        let api = ApiServer::new(plane.client().await);
        for name in ["kyverno", EXCEPTION_NAMESPACE, api_server::PLAIN_NAMESPACE] {
            api.create(&crate::support::api::namespace(name, json!({}))).await?;
        }
        let (first, rest): (Vec<_>, Vec<_>) =
            surroundings(namespaces).into_iter().partition(|it| it["kind"] == "Namespace");
        for documents in [first, rest, ["Widget", "Rollout"].map(custom_kind).into()] {
            let create = async |document| drop(api.create(&document).await.unwrap());
            stream::iter(documents).for_each_concurrent(8, create).await;
        }
        let kyverno = match files {
            Some(files) => Some(Kyverno::start(&plane, &files, &[]).await),
            None => None,
        };
        Ok(Self { kyverno, api, _plane: plane })
    }

    fn kyverno_for(&self, suite: &Suite) -> Option<&Kyverno> {
        self.kyverno.as_ref().filter(|_| suite.dialect.upstream == Upstream::Kyverno)
    }

    /// Stores the suites and then the markers, and waits until all are in force. Gives the reason for
    /// each suite that upstream refuses.
    pub async fn load(&self, suites: &[Suite], markers: &[Suite]) -> Vec<Result<(), String>> {
        // Kyverno can miss an exception that arrives together with its CEL policy.
        for marker in markers {
            self.store(marker, &marker.documents[1..]).await.unwrap();
        }
        let others = stream::iter(suites).map(|suite| self.store(suite, &suite.documents[1..]));
        let others: Vec<_> = others.buffered(CONCURRENCY).collect().await;
        let policies =
            stream::iter(suites).zip(stream::iter(others)).map(async |(suite, others)| {
                others?;
                self.store(suite, &suite.documents[..1]).await
            });
        let results = policies.buffered(CONCURRENCY).collect().await;
        self.wait_for(markers).await;
        results
    }

    async fn store(&self, suite: &Suite, documents: &[Value]) -> Result<(), String> {
        for document in documents {
            let stored = self.api.create(document).await?;
            if let Some(kyverno) = self.kyverno_for(suite) {
                kyverno.check(stored).await?;
            }
        }
        Ok(())
    }

    pub async fn unload(&self, suite: &Suite) {
        for document in &suite.documents {
            self.api.delete(document).await;
        }
    }

    /// Loads the markers and waits until each is in force. A watch keeps the order of its kind, so
    /// all that was stored or deleted before has then taken effect.
    async fn wait_for(&self, markers: &[Suite]) {
        for marker in markers {
            self.store(marker, &marker.documents[..1]).await.unwrap();
        }
        for marker in markers {
            let session = self.session(marker);
            let request = session.prepare(&marker.requests[0]).await.unwrap();
            wait::until_ok(&format!("the marker {}", marker.policy()["kind"]), async || {
                let outcome = session.admit(&request).await.unwrap();
                let is_loaded = outcome.effect(&request["object"]) == Effect::Patched
                    || outcome.message().contains("marker is loaded");
                if is_loaded { Ok(()) } else { Err(format!("{outcome:?}")) }
            })
            .await;
        }
    }

    /// Whether the API server would refuse a patched object because it does not fit its kind.
    pub async fn cannot_decode(&self, object: &Value) -> bool {
        self.api.without_policies(object).await.message().contains("cannot be handled as a")
    }

    pub fn session(&self, suite: &Suite) -> Session<'_> {
        match self.kyverno_for(suite) {
            Some(kyverno) => Session::Kyverno(kyverno, kyverno_server::paths(suite.policy())),
            None => Session::ApiServer(&self.api, reads_all_metadata(suite.policy())),
        }
    }
}

/// Sends the requests of one suite to its upstream.
pub enum Session<'c> {
    /// With the paths of the policy.
    Kyverno(&'c Kyverno, Vec<String>),
    /// With whether the policy takes the object's `metadata` as one value.
    ApiServer(&'c ApiServer, bool),
}

fn reads_all_metadata(policy: &Value) -> bool {
    policy.to_string().split("object.metadata").skip(1).any(|rest| !rest.starts_with('.'))
}

impl Session<'_> {
    /// The request as upstream's policies see it, or the reason to skip it.
    pub async fn prepare(&self, request: &Value) -> Result<Value, String> {
        let Self::ApiServer(api, reads_all_metadata) = self else { return Ok(request.clone()) };
        if *reads_all_metadata {
            return Err("the policy sees the fields that the API server adds to metadata".into());
        }
        match api.without_policies(&request["object"]).await {
            Outcome::Allowed(object, _) => Ok(json!({"object": object})),
            _ => Err("the API server refuses the object without any policy".into()),
        }
    }

    /// Nothing if upstream has crashed.
    pub async fn admit(&self, request: &Value) -> Option<Outcome> {
        match self {
            Self::Kyverno(kyverno, paths) => kyverno.admit(paths, request).await,
            Self::ApiServer(api, _) => Some(api.dry_run(&request["object"]).await),
        }
    }

    /// usher's outcome after the steps that upstream's includes: defaults and validation.
    pub async fn store(&self, request: &Value, outcome: Outcome) -> Outcome {
        match (self, &outcome) {
            (Self::ApiServer(api, _), Outcome::Allowed(object, _))
                if *object != request["object"] =>
            {
                api.without_policies(object).await
            }
            _ => outcome,
        }
    }
}
