//! An object of a cluster, and the Pod that it would create, for `usher explain TYPE/NAME --kubeconfig`.

use std::time::Duration;

use anyhow::Context;
use usher_core::budget::Halt;
use usher_core::discovery::Served;
use usher_core::json::{Arena, Json};
use usher_core::kinds::Scope;

use super::Explained;
use crate::cli::grading::Grading;
use crate::cli::live::Live;
use crate::cli::simulation::{Run, Simulation, Write, template_path};
use crate::cluster::{Lookups, Resource};

const LOOKUP_TIME: Duration = Duration::from_secs(60);
/// kubectl's short names for workloads.
const SHORT_NAMES: [(&str, &str); 7] = [
    ("cj", "cronjobs"),
    ("deploy", "deployments"),
    ("ds", "daemonsets"),
    ("po", "pods"),
    ("rc", "replicationcontrollers"),
    ("rs", "replicasets"),
    ("sts", "statefulsets"),
];

/// `name` is a kind or a resource, and may end in its group.
fn find<'l>(live: &'l Live, name: &str) -> Option<&'l Served> {
    let (name, group) =
        name.split_once('.').map_or((name, None), |(name, group)| (name, Some(group)));
    let name =
        SHORT_NAMES.iter().find(|(short, _)| *short == name).map_or(name, |(_, plural)| plural);
    let is_named = |it: &&Served| it.plural == name || it.kind.eq_ignore_ascii_case(name);
    let named = live
        .discovery
        .resources
        .iter()
        .filter(is_named)
        .filter(|it| group.is_none_or(|group| it.group == group));
    // The built-in groups come first.
    named.min_by_key(|it| it.group.contains('.'))
}

/// The object that `TYPE/NAME` names, and then any Pod of its template.
pub async fn objects<'a>(
    live: &Live,
    arena: &'a Arena,
    namespace: &str,
    given: &str,
) -> anyhow::Result<Vec<Json<'a>>> {
    let (of_type, name) = given
        .split_once('/')
        .context("with --kubeconfig, the first argument is an object, such as deploy/web")?;
    let served =
        find(live, of_type).with_context(|| format!("the cluster has no resource {of_type}"))?;
    let namespace = if served.scope == Scope::Namespaced { namespace } else { "" };
    let resource = Resource::new(&served.group, &served.version, &served.plural, namespace);
    let stored =
        live.cluster.get(&resource, name).await.with_context(|| format!("cannot read {given}"))?;
    let stored = Json::of(arena, &stored.with_context(|| format!("{served} {name} is not found"))?);
    let object = stored.without(arena, "status");
    let path =
        template_path(&served.kind).filter(|path| !path.is_empty() && !served.group.contains('.'));
    let pod = path.map(|path| {
        let (template, metadata) = (object.at_path(path), object.at("metadata"));
        let name = Json::String(arena.alloc_str(&format!("{name}-pod")));
        let metadata = Json::Object(template.at("metadata").members())
            .with(arena, "name", name)
            .with(arena, "namespace", metadata.at("namespace"));
        Json::object(
            arena,
            &[
                ("apiVersion", Json::String("v1")),
                ("kind", Json::String("Pod")),
                ("metadata", metadata),
                ("spec", template.at("spec")),
            ],
        )
    });
    Ok([object].into_iter().chain(pod).collect())
}

/// The creation of `object`, with lookups that the cluster answers.
pub async fn explain(
    live: &Live,
    simulation: &Simulation<'_>,
    grading: &Grading<'_>,
    object: Json<'_>,
) -> anyhow::Result<Explained> {
    let lookups = Lookups::of_cluster(&live.cluster);
    let explained = lookups.resolve(
        &simulation.snapshot.local_objects,
        LOOKUP_TIME,
        |arena, _, lookup, time_and_seed| {
            let admission = simulation.request(arena, Write::of(object)).and_then(|request| {
                simulation.run(arena, request, Run::at(*time_and_seed), lookup)
            });
            match admission
                .and_then(|it| Explained::new(&simulation.snapshot, &it, grading, ("", 0)))
            {
                Ok(explained) => Ok(Ok(explained)),
                Err(error) => error.downcast::<Halt>().map_or_else(|other| Ok(Err(other)), Err),
            }
        },
    );
    explained.await?
}
