//! Replays the audit log of a real API server, and the decision log of the same writes.

use serde_json::{Value, json};

use super::until_refused;
use crate::cli::Output;
use crate::replay::{audited, defaulting, for_pods, labelled, replay, requiring, rows};
use crate::support::control_plane::{ControlPlane, Profile};
use crate::support::hnc::stream;
use crate::support::kyverno::{cluster_policy, config_map, deployment, pod, yaml};
use crate::support::usher::Usher;
use crate::support::wait;

fn in_force() -> Vec<Value> {
    vec![defaulting("zone", "a"), requiring("app"), audited(requiring("team"))]
}

fn and(policy: Value) -> Vec<Value> {
    [in_force(), vec![policy]].concat()
}

/// It denies every request for `kind` with `message`, which so shows what the request held.
fn showing(kind: &str, operation: &str, message: &str) -> Vec<Value> {
    let resources = json!({"kinds": [kind], "operations": [operation]});
    let validate = json!({"message": message, "deny": {}, "allowExistingViolations": false});
    and(cluster_policy("show", json!({"match": {"resources": resources}, "validate": validate})))
}

fn messages(output: &Output) -> Vec<String> {
    let rows = output.json()["rows"].take();
    rows.as_array().unwrap().iter().map(|row| row["message"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn an_audit_log_replays() {
    let Some(plane) = ControlPlane::start_as(Profile::Audited).await else { return };
    let launch = Usher::launch().policies(&stream(&in_force())).args(["--decision-log", "log"]);
    let usher = launch.start().await;
    plane.create_namespace("usher").await;
    plane.register(&usher, &labelled("default", "probe", "{app: a, team: a}")).await;
    let start = plane.audit_log().lines().count();
    write(&plane).await;
    plane.create_namespace("last").await;
    let log = wait::until_ok("the last event", async || {
        let lines = Vec::from_iter(plane.audit_log().lines().skip(start).map(str::to_owned));
        let is_last = |line: &String| line.contains(r#""name":"last""#) && line.ends_with('}');
        let end = lines.iter().position(is_last).ok_or("not yet")?;
        Ok(lines[..=end].join("\n"))
    })
    .await;
    let bodiless = rows(&replay(&log, &in_force()[..1], "-o json --webhook none"));
    assert_eq!(bodiless, ["undecided ClusterPolicy add-zone pods metadata/teamless"]);
    let run = |policies: &[Value], flags: &str| {
        let excluded = "--exclude-namespace kube-system,metadata";
        replay(&log, policies, &format!("-o json {excluded} {flags}"))
    };

    let same = run(&in_force(), "");
    assert_eq!((rows(&same), same.code), (vec![], 0), "{}", same.stdout);
    let skipped = same.json()["skipped"].to_string();
    for reason in [
        "a read",
        "a stage other than",
        "another reason than a policy",
        "an excluded namespace",
        "deletion of a collection",
    ] {
        assert!(skipped.contains(reason), "{reason} is not in {skipped}");
    }

    let enforced = [defaulting("zone", "a"), requiring("app"), requiring("team")];
    let expected = ["Pod shop/dry", "Pod shop/gen-", "Pod request/teamless", "Pod shop/applied"];
    let expected = expected.map(|it| format!("newlyDenied ClusterPolicy require-team {it}"));
    let denied = run(&enforced, "");
    assert_eq!(rows(&denied), expected);
    assert_eq!(denied.json()["rows"][0]["user"], "ann");

    let webhook = "webhook validate.usher.usher.svc";
    let without = [defaulting("zone", "a")];
    let allowed =
        ["shop/nameless", "shop/web"].map(|it| format!("newlyAllowed {webhook} Pod {it}"));
    assert_eq!(rows(&run(&without, "")), allowed);
    assert_eq!(run(&[], "--webhook *.gatekeeper.sh").code, 0);
    // What another webhook adds is there for validation.
    assert_eq!(run(&[requiring("zone")], "--webhook *.gatekeeper.sh").code, 0);

    let lost = run(&in_force()[1..], "");
    assert_eq!(rows(&lost)[0], "patchedDifferently webhook mutate.usher.usher.svc Pod shop/web");
    assert_eq!(messages(&lost)[0], "leaves out /metadata/labels/zone");
    let changed = run(&[defaulting("zone", "b"), requiring("app")], "");
    assert_eq!(messages(&changed)[0], r#"changes /metadata/labels/zone to "b""#);
    // The API server's own plugin gives every Pod a priority, which only a response shows.
    let priority = for_pods("priority", "mutate: {patchStrategicMerge: {spec: {+(priority): 7}}}");
    let patched = ["Pod request/teamless", "Deployment shop/app"]
        .map(|it| format!("patchedDifferently ClusterPolicy priority {it}"));
    assert_eq!(rows(&run(&and(priority), "")), patched);

    let change = "{{ request.oldObject.data.v }} to {{ request.object.data.v }}";
    let updates = ["1 to 2", "2 to dry", "2 to 3", "3 to 4"].repeat(2);
    assert_eq!(messages(&run(&showing("ConfigMap", "UPDATE", change), "")), updates);
    let gone = showing("ConfigMap", "DELETE", "{{ request.oldObject.data.v }}");
    assert_eq!(messages(&run(&gone, "")), ["4", "4"]);
    let scale = showing(
        "Deployment/scale",
        "UPDATE",
        "{{ request.kind.kind }} {{ request.object.spec.replicas }}",
    );
    assert_eq!(messages(&run(&scale, "")), ["Scale 3"]);
    let dry = messages(&run(&showing("Pod", "CREATE", "{{ request.dryRun }}!"), ""));
    assert_eq!(dry[..2], ["false!", "true!"]);

    usher.process.terminate();
    usher.process.wait_for_exit().await;
    let decisions = std::fs::read_to_string(usher.dir().join("log")).unwrap();
    assert_eq!(replay(&decisions, &in_force(), "").code, 0);
    let denied = rows(&replay(&decisions, &enforced, "-o json"));
    let count = |name: &str| denied.iter().filter(|row| row.contains(name)).count();
    assert_eq!(["shop/dry", "shop/gen-", "request/teamless", "shop/web"].map(count), [1, 1, 1, 0]);
}

async fn write(plane: &ControlPlane) {
    let kubectl = &plane.kubectl;
    for namespace in ["shop", "request", "metadata"] {
        plane.create_namespace(namespace).await;
    }
    let web = labelled("shop", "web", "{app: a, team: a}");
    kubectl.submit("create", &web).await.succeeds();
    kubectl.submit("create", &web).await.fails_with("already exists");
    let dry = "create --dry-run=server --as ann --as-group system:masters";
    kubectl.submit(dry, &labelled("shop", "dry", "{app: a}")).await.succeeds();
    let mut generated = pod("shop", "");
    generated["metadata"] = yaml("{generateName: gen-, labels: {app: a}}");
    kubectl.submit("create -n shop", &generated).await.succeeds();
    for namespace in ["request", "metadata", "kube-system"] {
        kubectl.submit("create", &labelled(namespace, "teamless", "{app: a}")).await.succeeds();
    }
    kubectl
        .submit("apply --server-side", &labelled("shop", "applied", "{app: a}"))
        .await
        .succeeds();
    until_refused(plane, &pod("shop", "nameless"), "no app").await;
    kubectl.run("label -n shop pod web app-").await.fails_with("no app");
    kubectl.run("set image -n shop pod/web app=app:2").await.succeeds();

    for namespace in ["shop", "request"] {
        let version = |v: &str| config_map(namespace, "settings", json!({"v": v}));
        kubectl.submit("create", &version("1")).await.succeeds();
        kubectl.submit("replace", &version("2")).await.succeeds();
        kubectl.submit("replace --dry-run=server", &version("dry")).await.succeeds();
        for patch in [
            r#"-p {"data":{"v":"3"}}"#,
            r#"--type=json -p [{"op":"replace","path":"/data/v","value":"4"}]"#,
        ] {
            kubectl
                .run(&format!("patch -n {namespace} configmap settings {patch}"))
                .await
                .succeeds();
        }
        kubectl.run(&format!("delete -n {namespace} configmap settings")).await.succeeds();
    }
    let mut app = deployment("shop");
    app["spec"]["template"]["metadata"]["labels"]["team"] = "a".into();
    kubectl.submit("create", &app).await.succeeds();
    kubectl.run("scale -n shop deployment app --replicas 3").await.succeeds();
    kubectl.run("delete --raw /api/v1/namespaces/shop/secrets").await.succeeds();
}
