//! Hands a program over to another hook class, so that each write runs it exactly once.
//!
//! The API server learns of a new registration later than usher does, and calls both webhooks for a
//! while. So the registration names in its paths the programs that have moved. All calls for one
//! write come from one version of it, and so agree on which of them runs the program.

use std::collections::BTreeSet;

use usher_core::outcome::Action;
use usher_core::program::{HookClass, Phase, Program};

use crate::snapshot::Snapshot;

/// What stands between a route and its moves.
pub const SEPARATOR: &str = "/moved/";
const ALL: &str = "all";
/// With more, a path says that all programs have moved.
const MAX_NAMED: usize = 500;

/// Stands for a program that must not run twice, in all versions of its policy and on all replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProgramId(u64);

/// Which of a policy's programs one is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Role {
    /// The phase whose rules it runs.
    pub phase: Phase,
    /// Whether it can deny a request.
    pub enforces: bool,
}

impl Role {
    /// Absent for a validation, which may run twice.
    pub fn of(program: &Program) -> Option<Self> {
        let phase = match program.class.phase {
            Phase::Mutate => Phase::Mutate,
            Phase::Validate if program.evaluator.finds_triggers() => Phase::Background,
            Phase::Validate | Phase::Background | Phase::Cleanup => return None,
        };
        Some(Role { phase, enforces: program.action == Action::Deny })
    }
}

impl ProgramId {
    /// Absent for a validation, which may run twice.
    pub fn of(program: &Program) -> Option<Self> {
        let Role { phase, enforces } = Role::of(program)?;
        let text = format!(
            "{} {} {enforces} {}",
            program.policy.dialect.name,
            phase.as_str(),
            program.policy
        );
        let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
        Some(ProgramId(u64::from_be_bytes(*digest.as_ref().first_chunk()?)))
    }
}

/// What the path of a call says of programs that have changed their class.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Moves {
    /// The path has no key, so it may be of a registration that never names a move.
    Untold,
    /// These programs have moved, each to this class.
    Only(BTreeSet<(ProgramId, HookClass)>),
    /// Every program runs in its present class.
    All,
}

impl Moves {
    /// What a path can say of these moves. Past a limit it says that all have moved.
    pub fn new(moves: BTreeSet<(ProgramId, HookClass)>) -> Self {
        if moves.len() > MAX_NAMED { Self::All } else { Self::Only(moves) }
    }

    /// From the part of a path or a URL that stands before its key.
    pub fn read(route: &str) -> Self {
        let read = |segment: &str| {
            let (program, class) = segment.split_once('-')?;
            let program = ProgramId(u64::from_str_radix(program, 16).ok()?);
            Some((program, HookClass::shared().nth(class.parse().ok()?)?))
        };
        match route.split_once(SEPARATOR) {
            None => Self::Only(BTreeSet::new()),
            Some((_, ALL)) => Self::All,
            Some((_, segments)) => Self::Only(segments.split('/').filter_map(read).collect()),
        }
    }

    /// `route` with these moves, to be followed by a key.
    pub fn path(&self, route: &str) -> String {
        let segment = |(ProgramId(program), class): &(ProgramId, HookClass)| {
            Some(format!("{program:x}-{}", HookClass::shared().position(|it| it == *class)?))
        };
        match self {
            Self::All => format!("{route}{SEPARATOR}{ALL}"),
            Self::Only(moves) if !moves.is_empty() => {
                let segments = Vec::from_iter(moves.iter().filter_map(segment));
                format!("{route}{SEPARATOR}{}", segments.join("/"))
            }
            Self::Only(_) | Self::Untold => route.to_owned(),
        }
    }

    /// The one class in which `program` runs for this write, if a move decides that.
    pub fn class_of(&self, program: &Program, snapshot: &Snapshot) -> Option<HookClass> {
        let moves = match self {
            Self::Untold => return None,
            Self::All => return Role::of(program).map(|_| program.class),
            Self::Only(moves) => moves,
        };
        let id = if moves.is_empty() { None } else { ProgramId::of(program) };
        let is_its = |(moved, class): &&(ProgramId, HookClass)| {
            Some(*moved) == id && class.namespaced == program.class.namespaced
        };
        moves.iter().find(is_its).map(|(_, class)| *class).or_else(|| snapshot.origin(program))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_gives_back_its_moves() {
        for count in [0, 1, MAX_NAMED, MAX_NAMED + 1] {
            let ids = (0..count as u64).map(|number| ProgramId(u64::MAX - number));
            let moves = Moves::new(
                ids.zip(Vec::from_iter(HookClass::shared()).into_iter().cycle()).collect(),
            );
            assert_eq!(moves == Moves::All, count > MAX_NAMED);
            assert_eq!(Moves::read(&moves.path("/mutate/fail/cluster")), moves);
        }
    }
}
