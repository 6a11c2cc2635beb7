//! What is measured and what it must achieve. A new workload is one entry in [`WORKLOADS`].

use crate::api_server::Pair;
use crate::floor::Floor;
use crate::inputs::{self, Request, benchmark_policies};
use crate::load::Load;
use crate::server::{Running, Server};
use crate::{contest, report};

/// The same requests, sent to each of several servers.
pub struct Workload {
    pub name: &'static str,
    pub about: &'static str,
    pub path: &'static str,
    pub requests: fn() -> Vec<Request>,
    pub contenders: &'static [Contender],
    /// It is held against the last contender.
    pub rival: Rival,
    pub targets: &'static [Target],
}

pub enum Rival {
    None,
    /// The server that `RIVAL` names, on this path or on `RIVAL_PATH`.
    Peer(&'static str),
    /// The same, and its denials must have usher's words.
    PeerWithSameMessages(&'static str),
    ApiServer,
}

pub struct Contender {
    pub name: &'static str,
    pub server: Server,
    pub verdicts: Verdicts,
}

/// The answers that a server must give for its figures to count.
#[derive(Clone, Copy)]
pub enum Verdicts {
    /// A floor server decides nothing, and only has to reply 200.
    None,
    AllowsAll,
    DeniesViolations,
    PatchesAll,
}

/// A limit on the figures of the contenders with these names.
pub enum Target {
    CpuRatio {
        of: &'static str,
        to: &'static str,
        at_most: f64,
    },
    /// With so many times less CPU and memory, and a fiftieth of the p99, if one runs.
    AheadOfRival {
        of: &'static str,
        cpu: f64,
        memory: f64,
    },
    /// With `cpu` times less CPU than the policies add to it.
    AheadOfApiServer {
        of: &'static str,
        cpu: f64,
    },
    IdleMib {
        of: &'static str,
        under: f64,
    },
    PeakMib {
        of: &'static str,
        under: f64,
    },
}

const READS: Contender = Contender {
    name: "floor: reads the body",
    server: Server::Floor(Floor::Reads),
    verdicts: Verdicts::None,
};
const PARSES: Contender = Contender {
    name: "floor: also parses it",
    server: Server::Floor(Floor::Parses),
    verdicts: Verdicts::None,
};
const NO_POLICY: Contender = Contender {
    name: "usher, no policy",
    server: Server::Usher { policies: String::new },
    verdicts: Verdicts::AllowsAll,
};
const ONE_POLICY: Contender = Contender {
    name: "usher, 1 Policy",
    server: Server::Usher { policies: inputs::one_policy },
    verdicts: Verdicts::DeniesViolations,
};
const MANY_POLICIES: Contender = Contender {
    name: "usher, 10,000 Policies",
    server: Server::Usher { policies: inputs::policies_of_all_tenants },
    verdicts: Verdicts::DeniesViolations,
};

const KYVERNO_PSS: Contender = Contender {
    name: "usher, 18 policies",
    server: Server::Usher { policies: || benchmark_policies("kyverno-pss") },
    verdicts: Verdicts::DeniesViolations,
};
const KYVERNO_MUTATE: Contender = Contender {
    name: "usher, 8 policies",
    server: Server::Usher { policies: || benchmark_policies("kyverno-mutate") },
    verdicts: Verdicts::PatchesAll,
};
const CEL_PSS: Contender = Contender {
    name: "usher, 16 policies",
    server: Server::Usher { policies: || benchmark_policies("cel-pss") },
    verdicts: Verdicts::DeniesViolations,
};
const NATIVE_CEL: Contender = Contender {
    server: Server::Usher { policies: || benchmark_policies("native-cel") },
    ..CEL_PSS
};
const GATEKEEPER_PSS: Contender = Contender {
    name: "usher, 16 constraints",
    server: Server::Usher { policies: || benchmark_policies("gatekeeper-pss") },
    verdicts: Verdicts::DeniesViolations,
};
pub const RIVAL: &str = "rival";
pub const API_SERVERS: [&str; 2] = ["kube-apiserver, no policy", "kube-apiserver, 16 policies"];

impl Workload {
    pub async fn run(&self) {
        println!("\n{}: {}\n", self.name, self.about);
        let (requests, mut servers) = ((self.requests)(), Vec::new());
        for contender in self.contenders {
            servers.push(Running::start(&contender.server).await);
        }
        let (mut names, mut loads, mut last) = (Vec::new(), Vec::new(), None);
        for (Contender { name, verdicts, .. }, server) in self.contenders.iter().zip(&servers) {
            let (load, decisions) = Load::verified(server, self.path, &requests, *verdicts).await;
            names.push(*name);
            loads.push(load);
            last = Some((*verdicts, decisions));
        }
        let (peer, (verdicts, own)) = (Running::rival(), last.unwrap());
        if let (Rival::Peer(path) | Rival::PeerWithSameMessages(path), Some(peer)) =
            (&self.rival, &peer)
        {
            // Kyverno puts the names of its CEL policies in the path.
            let path = std::env::var("RIVAL_PATH").unwrap_or((*path).to_owned());
            let (mut load, theirs) = Load::verified(peer, &path, &requests, verdicts).await;
            for (own, theirs) in own.iter().zip(&theirs) {
                assert_eq!((own.0, &own.1), (theirs.0, &theirs.1));
                if matches!(self.rival, Rival::PeerWithSameMessages(_)) {
                    assert_eq!(own.2, theirs.2);
                }
            }
            println!("The rival agrees on all {} verdicts and patched objects.\n", theirs.len());
            // It lists rules in any order.
            load.accept_any_answer();
            names.push(RIVAL);
            loads.push(load);
        }
        let pair = if matches!(self.rival, Rival::ApiServer) { Pair::start().await } else { None };
        if let Some(pair) = &pair {
            names.extend(API_SERVERS);
            loads.extend(pair.dry_runs().await);
        }
        report::print(
            &Vec::from_iter(names.into_iter().zip(contest::run(&loads).await)),
            self.targets,
        );
    }
}

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "no-policy",
        about: "Pod creations of 8.6 KB that no policy selects",
        path: "/validate",
        requests: inputs::pod_creations,
        contenders: &[READS, PARSES, NO_POLICY],
        rival: Rival::None,
        targets: &[
            Target::CpuRatio { of: NO_POLICY.name, to: PARSES.name, at_most: 1.25 },
            Target::IdleMib { of: NO_POLICY.name, under: 20.0 },
        ],
    },
    Workload {
        name: "fleet",
        about: "GitRepo creations in one namespace, one in ten denied",
        path: "/validate",
        requests: inputs::git_repos_of_one_tenant,
        contenders: &[PARSES, ONE_POLICY, MANY_POLICIES],
        rival: Rival::None,
        targets: &[
            Target::CpuRatio { of: MANY_POLICIES.name, to: ONE_POLICY.name, at_most: 1.2 },
            Target::IdleMib { of: ONE_POLICY.name, under: 20.0 },
            Target::PeakMib { of: MANY_POLICIES.name, under: 60.0 },
        ],
    },
    Workload {
        name: "fleet-spread",
        about: "GitRepo creations in all 5,000 namespaces, so that every Policy is used",
        path: "/validate",
        requests: inputs::git_repos_of_all_tenants,
        contenders: &[PARSES, MANY_POLICIES],
        rival: Rival::None,
        targets: &[Target::PeakMib { of: MANY_POLICIES.name, under: 60.0 }],
    },
    Workload {
        name: "kyverno-pss",
        about: "Pod creations of 8.6 KB under the Pod Security ClusterPolicies, one in ten denied",
        path: "/validate",
        requests: inputs::pod_creations,
        contenders: &[READS, PARSES, NO_POLICY, KYVERNO_PSS],
        rival: Rival::Peer("/validate/fail"),
        targets: &[
            Target::CpuRatio { of: KYVERNO_PSS.name, to: PARSES.name, at_most: 1.5 },
            Target::AheadOfRival { of: KYVERNO_PSS.name, cpu: 200.0, memory: 8.0 },
        ],
    },
    Workload {
        name: "kyverno-mutate",
        about: "Pod creations of 8.6 KB, each changed by mutating ClusterPolicies",
        path: "/mutate",
        requests: inputs::pod_creations,
        contenders: &[READS, PARSES, NO_POLICY, KYVERNO_MUTATE],
        rival: Rival::Peer("/mutate/fail"),
        targets: &[
            Target::CpuRatio { of: KYVERNO_MUTATE.name, to: PARSES.name, at_most: 3.0 },
            Target::AheadOfRival { of: KYVERNO_MUTATE.name, cpu: 1000.0, memory: 8.0 },
        ],
    },
    Workload {
        name: "cel-pss",
        about: "Pod creations of 8.6 KB under the Pod Security ValidatingPolicies, one in ten denied",
        path: "/validate",
        requests: inputs::pod_creations,
        contenders: &[READS, PARSES, NO_POLICY, CEL_PSS],
        rival: Rival::Peer("/vpol"),
        targets: &[
            Target::CpuRatio { of: CEL_PSS.name, to: PARSES.name, at_most: 1.5 },
            Target::AheadOfRival { of: CEL_PSS.name, cpu: 125.0, memory: 8.0 },
        ],
    },
    Workload {
        name: "gatekeeper-pss",
        about: "Pod creations of 8.6 KB under the Pod Security templates in Rego, one in ten denied",
        path: "/validate",
        requests: inputs::pod_creations,
        contenders: &[READS, PARSES, NO_POLICY, GATEKEEPER_PSS],
        rival: Rival::PeerWithSameMessages("/v1/admit"),
        targets: &[Target::AheadOfRival { of: GATEKEEPER_PSS.name, cpu: 100.0, memory: 4.0 }],
    },
    Workload {
        name: "native-cel",
        about: "The same under ValidatingAdmissionPolicies",
        path: "/validate",
        requests: inputs::pod_creations,
        contenders: &[READS, PARSES, NO_POLICY, NATIVE_CEL],
        rival: Rival::ApiServer,
        targets: &[
            Target::CpuRatio { of: NATIVE_CEL.name, to: PARSES.name, at_most: 1.5 },
            Target::AheadOfApiServer { of: NATIVE_CEL.name, cpu: 300.0 },
        ],
    },
];
