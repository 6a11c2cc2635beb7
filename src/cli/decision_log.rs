//! The flags of `usher serve` for the decision log.

use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::Args;

use crate::runtime::DecisionTarget;

/// The flags of the decision log.
#[derive(Args)]
#[command(next_help_heading = "Decision log")]
pub struct DecisionLogArgs {
    /// Write each decision as a JSON line to this file, or with - to standard output
    #[arg(long, value_name = "FILE", env = "USHER_DECISION_LOG")]
    decision_log: Option<PathBuf>,
    /// The size at which the file becomes FILE.1
    #[arg(long, value_name = "MIB", env = "USHER_DECISION_LOG_MIB", default_value = "100")]
    decision_log_mib: NonZeroU32,
    /// How many such older files are kept
    #[arg(long, value_name = "N", env = "USHER_DECISION_LOG_KEEP", default_value = "4")]
    decision_log_keep: u16,
}

impl DecisionLogArgs {
    pub fn into_target(self) -> Option<DecisionTarget> {
        Some(DecisionTarget {
            path: self.decision_log?,
            max_bytes: u64::from(self.decision_log_mib.get()) << 20,
            kept: self.decision_log_keep,
        })
    }
}
