//! What an evaluation may ask about the world outside its request.
//!
//! Asking never blocks. A source that does not have the answer at hand records the query and
//! halts the evaluation with [`Halt::Suspended`]; the caller fetches the answer and starts again.

use std::fmt;
use std::time::Duration;

use super::budget::Halt;
use super::json::Json;
use super::kinds::split_api_version;
use super::synced::SyncedQuery;
use super::table::{Selection, Table};
use super::text::digest;

/// Where a [`Call`] asks what a user may do.
pub const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";

/// One question to a [`Lookup`]. Each variant says what its answer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LookupQuery<'n> {
    /// The labels of a Namespace, as a map.
    NamespaceLabels(&'n str),
    /// Whether a Namespace has a label that exempts it. A source that cannot tell says that it has not.
    Exemption {
        /// Its name.
        namespace: &'n str,
        /// The key of the label, whose value plays no part.
        label: &'n str,
    },
    /// A whole ConfigMap. A `templated` name comes from a request, so nothing may be kept for it.
    ConfigMap {
        /// The namespace that it is in.
        namespace: &'n str,
        /// Its `metadata.name`.
        name: &'n str,
        /// Whether a variable gave its name or namespace.
        templated: bool,
    },
    /// `{roles, clusterRoles}`: what the bindings give the user of the request. A role is
    /// `namespace:name`. A RoleBinding to a ClusterRole counts only in the request's `namespace`.
    Roles {
        /// The user who made the request.
        username: &'n str,
        /// The groups of that user.
        groups: &'n [&'n str],
        /// The namespace of the request, or empty.
        namespace: &'n str,
    },
    /// The name of the kind that a resource holds.
    KindOf {
        /// Empty for the core group.
        group: &'n str,
        /// Such as `v1`.
        version: &'n str,
        /// Such as `deployments`.
        resource: &'n str,
    },
    /// `{name, namespaced}` of the resource that holds a kind.
    ResourceOf {
        /// Empty for the core group.
        group: &'n str,
        /// Such as `v1`.
        version: &'n str,
        /// Such as `Deployment`.
        kind: &'n str,
    },
    /// One whole object, or null if there is none.
    Object {
        /// Empty for the core group.
        group: &'n str,
        /// Such as `v1`.
        version: &'n str,
        /// Such as `deployments`.
        resource: &'n str,
        /// Empty for a cluster-scoped object.
        namespace: &'n str,
        /// Its `metadata.name`.
        name: &'n str,
    },
    /// `{group, version, resource, kind, namespaced}` of the resource that a user means by these
    /// names, or null if none is served. See [`super::discovery::Discovery::resolve`]. If there are
    /// any, it has the names of its `subresources`, and the `{group, resource, kind}` of its
    /// `namesakes` in other groups.
    Served {
        /// The group as the user wrote it, perhaps empty.
        group: &'n str,
        /// The resource as the user wrote it.
        resource: &'n str,
    },
    /// `{complete, resources}`: each resource in each version, as `{group, version, resource, kind,
    /// subresources}`. It is complete if a cluster has listed them all.
    Resources {
        /// Whether an earlier listing will not do.
        fresh: bool,
    },
    /// The rows of the selected objects, as they are now.
    Listed(Table<'n>, Selection<'n>),
    /// The rows of all objects, as a watch last saw them.
    Watched(Table<'n>),
    /// One of those rows, or null.
    WatchedRow {
        /// The resource and the columns to read.
        table: Table<'n>,
        /// Empty for a cluster-scoped object.
        namespace: &'n str,
        /// The object's `metadata.name`.
        name: &'n str,
    },
    /// A list of whole objects, as a watch last saw them. A kind that is not served has none.
    Synced(SyncedQuery<'n>),
    /// The JSON that a call answers.
    Call(Call<'n>),
    /// What the cluster keeps at hand under a name for all policies.
    Shared {
        /// The name by which policies refer to it.
        name: &'n str,
        /// Where its content comes from.
        source: Shared<'n>,
    },
    /// The JSON that a provider answers. The binary registers the providers.
    Provider(ProviderQuery<'n>),
}

/// A question to a provider, which alone knows how to find the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProviderQuery<'n> {
    /// The name under which it is registered.
    pub provider: &'static str,
    /// What sort of thing is asked, for people to read.
    pub topic: &'static str,
    /// What it is asked about, for people to read.
    pub subject: &'n str,
    /// All that the provider is told. Equal questions share their answer.
    pub question: &'n str,
    /// Which earlier answers will do.
    pub reuse: Reuse,
}

/// Which earlier answers of a provider will do. A call that is under way always does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reuse {
    /// Any that the provider still vouches for.
    Any,
    /// One of the last few seconds.
    Recent,
    /// None, but the answer is kept for one that asks with [`Self::Taken`].
    Kept,
    /// One that was just fetched with [`Self::Kept`]. The second webhook of a write asks so.
    Taken,
    /// None.
    Never,
}

impl<'n> LookupQuery<'n> {
    /// The CustomResourceDefinition named `resource.group`.
    pub fn definition(name: &'n str) -> Self {
        Self::Object {
            group: "apiextensions.k8s.io",
            version: "v1",
            resource: "customresourcedefinitions",
            namespace: "",
            name,
        }
    }

    /// What the answer is made of. The items of a list need not say what they are.
    pub fn holds(&self) -> AnswerContents {
        let of = |group: &str, resource: &str| match (group, resource) {
            ("", "secrets") => AnswerContents::Secrets,
            _ => AnswerContents::Objects,
        };
        match *self {
            Self::Object { group, resource, .. }
            | Self::Shared { source: Shared::Objects { group, resource, .. }, .. } => {
                of(group, resource)
            }
            Self::Listed(table, _) | Self::Watched(table) | Self::WatchedRow { table, .. } => {
                of(table.group, table.resource)
            }
            Self::Call(call) | Self::Shared { source: Shared::Call { call, .. }, .. } => {
                let Destination::ApiServer(path) = call.destination else {
                    return AnswerContents::Anything;
                };
                let mut segments = path.split(['/', '?']);
                match std::array::from_fn(|_| segments.next()) {
                    [Some(""), Some("api"), _, Some("namespaces"), _, Some(resource)]
                    | [Some(""), Some("api"), _, Some(resource), ..] => of("", resource),
                    _ => AnswerContents::Objects,
                }
            }
            Self::Synced(query) => of(
                split_api_version(query.api_version).0,
                if query.kind == "Secret" { "secrets" } else { "" },
            ),
            Self::Provider(_) => AnswerContents::Anything,
            Self::NamespaceLabels(_)
            | Self::Exemption { .. }
            | Self::ConfigMap { .. }
            | Self::Roles { .. }
            | Self::KindOf { .. }
            | Self::ResourceOf { .. }
            | Self::Served { .. }
            | Self::Resources { .. } => AnswerContents::Objects,
        }
    }
}

/// What is known of a document from outside it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AnswerContents {
    /// Each says what it is.
    Objects,
    /// A Secret or a list of them, whose items need not say their kind.
    Secrets,
    /// The answer of a service.
    Anything,
}

/// Names what is asked. Decision logs hold it as the key of an answer, so it must not change.
impl fmt::Display for LookupQuery<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |parts: &[&str]| {
            Vec::from_iter(parts.iter().copied().filter(|part| !part.is_empty())).join("/")
        };
        match *self {
            Self::NamespaceLabels(name) => write!(f, "labels of Namespace {name}"),
            Self::Exemption { namespace, label } => write!(f, "{label} on Namespace {namespace}"),
            Self::Synced(query) => query.fmt(f),
            Self::ConfigMap { namespace, name, .. } => write!(f, "ConfigMap {namespace}/{name}"),
            Self::Roles { username, groups, namespace } => {
                write!(f, "roles of {username} [{}] in {namespace:?}", groups.join(", "))
            }
            Self::KindOf { group, version, resource } => {
                write!(f, "kind of {}", join(&[group, version, resource]))
            }
            Self::ResourceOf { group, version, kind } => {
                write!(f, "resource of {}", join(&[group, version, kind]))
            }
            Self::Object { group, version, resource, namespace, name } => {
                write!(f, "{} {}", join(&[group, version, resource]), join(&[namespace, name]))
            }
            Self::Served { group, resource } => write!(f, "served {}", join(&[group, resource])),
            Self::Resources { fresh } => {
                write!(f, "served resources{}", if fresh { " again" } else { "" })
            }
            Self::Listed(table, selection) => write!(f, "rows of {}", table.address(selection)),
            Self::Watched(table) => write!(f, "watched {}", join(&[table.group, table.resource])),
            Self::WatchedRow { table, namespace, name } => {
                let resource = join(&[table.group, table.resource]);
                write!(f, "watched {resource} {}", join(&[namespace, name]))
            }
            Self::Call(call) | Self::Shared { source: Shared::Call { call, .. }, .. } => {
                call.fmt(f)
            }
            Self::Shared {
                source: Shared::Objects { group, version, resource, namespace },
                ..
            } => {
                write!(f, "all {} in {namespace:?}", join(&[group, version, resource]))
            }
            Self::Provider(ProviderQuery { provider, topic, subject, question, reuse }) => {
                let again = if reuse == Reuse::Recent { " again" } else { "" };
                let question = digest(question.as_bytes());
                write!(f, "{provider}: {topic} of {subject} {question:016x}{again}")
            }
        }
    }
}

/// Without what may be a credential: the headers, and the body but for its digest.
impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Destination::ApiServer(url) | Destination::Service { url, .. }) = self.destination;
        match self.body {
            None => write!(f, "GET {url}"),
            Some(body) => write!(f, "POST {url} {:016x}", digest(body.as_bytes())),
        }
    }
}

/// The source of data that is fetched once and kept for all policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shared<'n> {
    /// Every object of a resource, as a list. An empty namespace means all.
    Objects {
        /// Empty for the core group.
        group: &'n str,
        /// Such as `v1`.
        version: &'n str,
        /// Such as `deployments`.
        resource: &'n str,
        /// The only namespace to list, or empty.
        namespace: &'n str,
    },
    /// The answer to a call, which may be as old as `refresh`.
    Call {
        /// The request to repeat.
        call: Call<'n>,
        /// How often to repeat it.
        refresh: Duration,
    },
}

/// An HTTP request that a policy asks for, whose answer is JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call<'n> {
    /// The server and the path.
    pub destination: Destination<'n>,
    /// The JSON to POST. Without one, the call is a GET.
    pub body: Option<&'n str>,
}

/// Where a [`Call`] is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Destination<'n> {
    /// A path and query of the API server, already checked and safe to send as it is.
    ApiServer(&'n str),
    /// Any other server. The source must hold it against the allow-list.
    Service {
        /// The whole URL, with its query.
        url: &'n str,
        /// Names and values to send.
        headers: &'n [(&'n str, &'n str)],
        /// The CAs to trust, in PEM. Empty for those of the system.
        ca_bundle: &'n str,
    },
}

/// The services that may be called.
pub trait AllowList: fmt::Debug + Send + Sync {
    /// Whether it has this URL, and so all below it.
    fn covers(&self, url: &str) -> bool;

    /// Whether it has no URL at all.
    fn is_empty(&self) -> bool;
}

/// The value, or why it could not be had.
pub type Found<'a> = Result<Json<'a>, &'a str>;

/// The cause of a lookup that a server answered with `status`, which starts with the code.
/// Decision logs store a cause as text, so [`failed_status`] reads the code back from it.
pub fn status_failure(status: impl fmt::Display) -> String {
    format!("HTTP {status}")
}

/// The HTTP status in a cause that [`status_failure`] wrote.
pub fn failed_status(cause: &str) -> Option<u16> {
    cause.strip_prefix("HTTP ")?.get(..3)?.parse().ok()
}

/// How the cause ends for a lookup past the limit of calls.
pub const CALL_LIMIT: &str = "256 calls for one request";
/// Stands in the cause of a lookup that a command has not made, before the flag that would make it.
pub const NOT_CHECKED: &str = "was not checked without --";

/// The cause of a question to a provider that is not registered.
pub fn not_asked(query: &ProviderQuery<'_>) -> String {
    let ProviderQuery { provider, topic, .. } = query;
    format!("the {topic} {NOT_CHECKED}{provider}")
}

/// Answers what an evaluation asks: from a cluster, from files, or from a recording.
pub trait Lookup {
    /// Never blocks. Halts with [`Halt::Suspended`] if the answer must be fetched first.
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt>;
}

/// For a scan or a shadow, with whose rights the author of a policy must not be able to write.
pub struct ReadOnly<'l>(pub &'l dyn Lookup);

impl Lookup for ReadOnly<'_> {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        let (LookupQuery::Call(call)
        | LookupQuery::Shared { source: Shared::Call { call, .. }, .. }) = query
        else {
            return self.0.get(query);
        };
        match call {
            Call { body: Some(_), destination: Destination::ApiServer(path) }
                if !path.starts_with("/apis/authorization.k8s.io/") =>
            {
                Ok(Err("a scan or a shadow only reads, and makes no POST but an access review"))
            }
            _ => self.0.get(query),
        }
    }
}
