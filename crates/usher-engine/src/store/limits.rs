//! The memory that a policy may take, alone and with the others of its namespace, and what becomes
//! of one that is past a limit: it stays in the snapshot with that error.

use std::sync::Arc;

use foldhash::HashMap;
use usher_core::compile_budget;
use usher_core::json::stored::why_unreadable;
use usher_core::json::{Arena, Json};
use usher_core::manifest::Document;
use usher_core::policy::{PastLimit, Policy};
use usher_core::program::{Broken, Name, Program, Target};
use usher_core::request::Operations;
use usher_core::spec::{Diagnostic, Severity};

use super::Settings;
use super::outline::Outline;

pub const POLICY_BYTES: usize = 64 << 20;
/// For what the texts of an outline are parsed into.
const OUTLINE_BYTES: usize = 1 << 20;

/// The memory that is left for one policy.
#[derive(Clone, Copy, Default)]
pub enum MemoryLeft {
    /// Only the limit of one policy holds.
    #[default]
    OfPolicy,
    /// The limit of its namespace holds too.
    OfNamespace {
        /// The bytes that the other policies of the namespace take.
        used: usize,
        /// The bytes that all may take together.
        limit: usize,
    },
}

impl MemoryLeft {
    /// For a policy that a cluster stores. `used` tells what the others of its namespace take.
    pub fn of(document: &Document<'_>, settings: &Settings, used: impl FnOnce() -> usize) -> Self {
        let namespace = document.namespace();
        let declared = settings.dialects.find(document.group_and_version().0, document.kind());
        let is_limited = !namespace.is_empty()
            && declared
                .is_none_or(|(dialect, kind)| dialect.is_limited_by_namespace(kind, namespace));
        match settings.namespace_policy_bytes {
            Some(limit) if is_limited => Self::OfNamespace { used: used(), limit },
            _ => Self::OfPolicy,
        }
    }

    pub(super) fn bytes(self) -> usize {
        match self {
            Self::OfPolicy => POLICY_BYTES,
            Self::OfNamespace { used, limit } => limit.saturating_sub(used).min(POLICY_BYTES),
        }
    }

    fn refusal(self) -> String {
        match self {
            Self::OfNamespace { used, limit } if self.bytes() < POLICY_BYTES => format!(
                "the policy is past the limit of {} MiB of memory for all policies of a namespace, of which the others take {} MiB",
                limit >> 20,
                used >> 20
            ),
            _ => "the policy is past the limit of 64 MiB of memory for one policy".to_owned(),
        }
    }
}

/// What `compile` makes of `document`, or of its outline if it is unreadable or past its `room`.
pub fn compile_within(
    document: Json<'_>,
    room: MemoryLeft,
    compile: impl Fn(Json<'_>) -> Policy,
) -> Policy {
    let weight = compile_budget::weight(document);
    let unreadable = why_unreadable(document);
    if let (None, Some(left)) = (unreadable, room.bytes().checked_sub(weight))
        && let (policy, Ok(bytes)) = compile_budget::within(left, || compile(document))
    {
        return Policy { bytes: weight + bytes, ..policy };
    }
    let arena = Arena::new();
    let Outline { json, has_cut_selection } = Outline::new(&arena, document);
    let (policy, bytes) = compile_budget::within(OUTLINE_BYTES, || compile(json));
    let message = unreadable.map_or_else(|| room.refusal(), str::to_owned);
    let is_of_namespace = unreadable.is_none() && matches!(room, MemoryLeft::OfNamespace { .. });
    Policy {
        diagnostics: vec![Diagnostic {
            severity: Severity::Broken,
            path: String::new(),
            message,
            line: None,
        }],
        bytes: compile_budget::weight(json) + bytes.unwrap_or(OUTLINE_BYTES),
        past_limit: Some(PastLimit { is_of_namespace, has_cut_selection }),
        ..policy
    }
}

/// Makes an error of each program that a policy past a limit has shaped.
pub fn break_programs(programs: &mut [Program], policies: &[Arc<Policy>]) {
    let past = policies
        .iter()
        .filter_map(|policy| Some((policy.id.address(), (policy, policy.past_limit?))));
    let past: HashMap<_, _> = past.collect();
    for program in programs.iter_mut().take_while(|_| !past.is_empty()) {
        let Some((policy, limit)) = program.documents().find_map(|id| past.get(&id.address()))
        else {
            continue;
        };
        let cause = policy.breakage().unwrap_or_default();
        program.evaluator =
            Box::new(Broken { policy: Arc::clone(&policy.id), action: program.action, cause });
        if limit.has_cut_selection {
            let everything = Target {
                subresource: Name::Any,
                operations: Operations::WRITES,
                ..Target::writes("*", "*")
            };
            program.targets = program.targets.iter().cloned().chain([everything]).collect();
        }
    }
}
