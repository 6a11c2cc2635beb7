//! Fleet objects, as JSON.

use serde_json::{Value, json};

/// A Fleet object of `kind`, with `fields` beside its metadata.
pub fn object(kind: &str, namespace: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = "fleet.cattle.io/v1alpha1".into();
    fields["kind"] = kind.into();
    fields["metadata"] = json!({"namespace": namespace, "name": name});
    fields
}

pub fn policy(namespace: &str, name: &str, fields: Value) -> Value {
    object("Policy", namespace, name, fields)
}

/// A GitRepo named `app`.
pub fn git_repo(namespace: &str, spec: Value) -> Value {
    object("GitRepo", namespace, "app", json!({"spec": spec}))
}
