//! `usher apply` takes the documents for the cluster, and needs neither a flag nor a policy.

use serde_json::json;

use super::{pair_with, token};
use crate::cli::Scratch;
use crate::support::hnc::{config, conflict, hierarchy, mode, stream, tree};

#[test]
fn the_documents_are_the_cluster() {
    let scratch = Scratch::new()
        .file("tree.yaml", stream(&tree()))
        .file("pair.yaml", stream(&pair_with([])))
        .file("config.yaml", stream(&[mode("secrets", "Propagate")]))
        .file("cycle.yaml", stream(&[hierarchy("org", "dev")]))
        .file("token.yaml", stream(&[token("org")]));
    let denied = scratch.run("apply pair.yaml --resource config.yaml -o json");
    let resource = &denied.json()["resources"][0];
    assert_eq!((denied.code, &resource["namespace"]), (1, &json!("")));
    assert_eq!(resource["message"], conflict("Secret", &[["token", "org", "team"]]));

    for (line, code, text) in [
        ("tree.yaml --resource config.yaml", 0, "allowed HNCConfiguration config"),
        ("tree.yaml --resource tree.yaml", 0, "7 allowed"),
        ("tree.yaml --resource pair.yaml config.yaml", 1, "would overwrite"),
        ("pair.yaml --resource config.yaml --hnc-excluded-namespace org", 0, "1 allowed"),
        ("tree.yaml --resource cycle.yaml", 1, "current ancestry is dev -> team -> org"),
        ("pair.yaml --resource config.yaml --hnc-namespace=", 2, "no policy found"),
        ("tree.yaml --resource token.yaml", 2, "no policy found"),
        ("tree.yaml --resource config.yaml --hnc-included-namespace-regex (", 2, "invalid value"),
    ] {
        let output = scratch.run(&format!("apply {line}"));
        let said = output.stdout.contains(text) || output.stderr.contains(text);
        assert!(output.code == code && said, "{line}: {output:?}");
    }
}

#[test]
fn a_definition_adds_its_type() {
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "mice.acme.test"},
        "spec": {
            "group": "acme.test",
            "scope": "Namespaced",
            "names": {"kind": "Mouse", "plural": "mice"},
            "versions": [{"name": "v2", "storage": true}],
        },
    });
    let mouse = |at| json!({"apiVersion": "acme.test/v2", "kind": "Mouse", "metadata": {"namespace": at, "name": "m"}});
    let output = Scratch::new()
        .file("cluster.yaml", stream(&pair_with([definition, mouse("org"), mouse("dev")])))
        .file("config.yaml", stream(&[config("[{group: acme, resource: mouse}]")]))
        .run("apply cluster.yaml --resource config.yaml");
    assert!(
        output.code == 1 && output.stdout.contains("\"acme.test/v2, Kind=Mouse\""),
        "{output:?}"
    );
}
