//! Runs the pages that have `console cluster` blocks against a real API server.
//!
//! The pages share one control plane, so each has a namespace of its own and deletes its policies
//! at the end. usher runs as the chart installs it, with the values that the page sets with helm.

use super::page::{Page, pages};
use super::shell::{Shell, chart_settings, commands};
use crate::support::control_plane::ControlPlane;
use crate::support::installation::Installation;
use crate::support::usher::Usher;
use crate::support::wait;

/// So that a preview ends in time on a busy machine.
const BASE_OPTIONS: &str = "--set preview.time=25s,webhook.timeoutSeconds=30";

fn helm_options(page: &Page) -> String {
    let commands = Vec::from_iter(page.scripts().iter().flat_map(|script| commands(script)));
    let settings = commands.iter().flat_map(|words| chart_settings(words));
    settings.fold(BASE_OPTIONS.to_owned(), |options, it| format!("{options} --set {it}"))
}

/// No kubelet runs, so `kubectl logs` prints what the local replica has written.
fn shell(installation: &Installation, usher: &Usher) -> Shell {
    let kubectl = &installation.plane.kubectl;
    let kubeconfig = kubectl.kubeconfig.display();
    let log = usher.dir().join("decisions");
    let log = log.display();
    Shell::new().with_program(&kubectl.binary).with_prelude(format!(
        r#"export KUBECONFIG='{kubeconfig}'
        kubectl() {{ if [ "$1" = logs ]; then cat '{log}'; else command kubectl "$@"; fi; }}"#
    ))
}

/// Replaces the chart's `--decision-log=-` by a file that `kubectl logs` can print.
async fn start_replica(installation: &mut Installation) -> Usher {
    let deployment = installation.manifests.iter_mut().find(|it| it["kind"] == "Deployment");
    let container = &mut deployment.unwrap()["spec"]["template"]["spec"]["containers"][0];
    for argument in container["args"].as_array_mut().unwrap() {
        if argument == "--decision-log=-" {
            *argument = "--decision-log=decisions".into();
        }
    }
    let replica = installation.replica().await;
    replica.wait_for_metric("usher_leader", 1).await;
    replica
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn commands_print_what_the_pages_show() {
    let Some(plane) = ControlPlane::start().await else { return };
    let _controllers = plane.start_controllers("clusterrole-aggregation");
    let mut pages = pages();
    pages.retain(|page| page.examples().iter().any(|example| example.needs_cluster));
    assert!(pages.len() > 5, "the examples were not found");
    pages.sort_by_cached_key(helm_options);

    let mut options = BASE_OPTIONS.to_owned();
    let mut installation = plane.install(&options).await;
    let mut usher = start_replica(&mut installation).await;
    for page in pages {
        if helm_options(&page) != options {
            options = helm_options(&page);
            usher.process.terminate();
            usher.process.wait_for_exit().await;
            installation.change_values(&options).await;
            usher = start_replica(&mut installation).await;
        }
        let shell = shell(&installation, &usher);
        for example in page.examples() {
            // A reader types more slowly than usher hears of a change.
            wait::until_ok(&page.name, async || shell.run(&example).await).await;
        }
    }
}
