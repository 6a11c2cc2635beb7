//! What is measured and what it must achieve. A new workload is one entry in [`WORKLOADS`].

use crate::floor::Floor;
use crate::inputs::{self, Request};
use crate::server::Server;

/// The same requests, sent to each of several servers.
pub struct Workload {
    pub name: &'static str,
    pub about: &'static str,
    pub path: &'static str,
    pub requests: fn() -> Vec<Request>,
    pub contenders: &'static [Contender],
    pub targets: &'static [Target],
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
    /// Like the next, it counts only when a rival runs.
    TimesLessCpu {
        of: &'static str,
        at_least: f64,
    },
    TimesLessMemory {
        of: &'static str,
        at_least: f64,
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
    server: Server::Usher { policies: || inputs::corpus_file("../benchmark/kyverno-pss.yaml") },
    verdicts: Verdicts::DeniesViolations,
};
const KYVERNO_MUTATE: Contender = Contender {
    name: "usher, 8 policies",
    server: Server::Usher { policies: || inputs::corpus_file("../benchmark/kyverno-mutate.yaml") },
    verdicts: Verdicts::PatchesAll,
};
const CEL_PSS: Contender = Contender {
    name: "usher, 16 policies",
    server: Server::Usher { policies: || inputs::corpus_file("../benchmark/cel-pss.yaml") },
    verdicts: Verdicts::DeniesViolations,
};
const NATIVE_CEL: Contender = Contender {
    server: Server::Usher { policies: || inputs::corpus_file("../benchmark/native-cel.yaml") },
    ..CEL_PSS
};
pub const RIVAL: &str = "rival";

impl Workload {
    /// Those that can be started, in order.
    pub fn contenders(&self) -> impl Iterator<Item = &Contender> {
        let present =
            |contender: &&Contender| contender.name != RIVAL || std::env::var_os("RIVAL").is_some();
        self.contenders.iter().filter(present)
    }
}

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "no-policy",
        about: "Pod creations of 8.6 KB that no policy selects",
        path: "/validate",
        requests: inputs::pod_creations,
        contenders: &[READS, PARSES, NO_POLICY],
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
        targets: &[Target::PeakMib { of: MANY_POLICIES.name, under: 60.0 }],
    },
    Workload {
        name: "kyverno-pss",
        about: "Pod creations of 8.6 KB under the Pod Security ClusterPolicies, one in ten denied",
        path: "/validate",
        requests: inputs::pod_creations,
        contenders: &[
            PARSES,
            KYVERNO_PSS,
            Contender {
                name: RIVAL,
                server: Server::Rival { path: "/validate/fail" },
                ..KYVERNO_PSS
            },
        ],
        targets: &[
            Target::CpuRatio { of: KYVERNO_PSS.name, to: PARSES.name, at_most: 3.0 },
            Target::TimesLessCpu { of: KYVERNO_PSS.name, at_least: 100.0 },
            Target::TimesLessMemory { of: KYVERNO_PSS.name, at_least: 4.0 },
        ],
    },
    Workload {
        name: "kyverno-mutate",
        about: "Pod creations of 8.6 KB, each changed by mutating ClusterPolicies",
        path: "/mutate",
        requests: inputs::pod_creations,
        contenders: &[
            PARSES,
            KYVERNO_MUTATE,
            Contender {
                name: RIVAL,
                server: Server::Rival { path: "/mutate/fail" },
                ..KYVERNO_MUTATE
            },
        ],
        targets: &[
            Target::CpuRatio { of: KYVERNO_MUTATE.name, to: PARSES.name, at_most: 10.0 },
            Target::TimesLessCpu { of: KYVERNO_MUTATE.name, at_least: 300.0 },
            Target::TimesLessMemory { of: KYVERNO_MUTATE.name, at_least: 4.0 },
        ],
    },
    Workload {
        name: "cel-pss",
        about: "Pod creations of 8.6 KB under the Pod Security ValidatingPolicies, one in ten denied",
        path: "/validate",
        requests: inputs::pod_creations,
        contenders: &[
            PARSES,
            CEL_PSS,
            Contender { name: RIVAL, server: Server::Rival { path: "/vpol" }, ..CEL_PSS },
        ],
        targets: &[
            Target::CpuRatio { of: CEL_PSS.name, to: PARSES.name, at_most: 3.0 },
            Target::TimesLessCpu { of: CEL_PSS.name, at_least: 60.0 },
            Target::TimesLessMemory { of: CEL_PSS.name, at_least: 4.0 },
        ],
    },
    Workload {
        name: "native-cel",
        about: "The same under ValidatingAdmissionPolicies",
        path: "/validate",
        requests: inputs::pod_creations,
        contenders: &[PARSES, NATIVE_CEL],
        targets: &[Target::CpuRatio { of: NATIVE_CEL.name, to: PARSES.name, at_most: 3.0 }],
    },
];
