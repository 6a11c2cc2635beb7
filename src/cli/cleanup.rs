//! The flags of `usher serve --register` by which it deletes objects.

use clap::{Args, value_parser};
use usher_kyverno::cleanup::{Deletable, ResourceName};

/// The flags for policies that delete, and for the TTL label.
#[derive(Args)]
#[command(next_help_heading = "Cleanup")]
pub struct CleanupArgs {
    /// Delete what policies and the TTL label ask for: any object, or those of resources such as pods,jobs.batch [default: none]
    #[arg(long, value_name = "RESOURCE", env = "USHER_CLEANUP", value_delimiter = ',', num_args = 0..=1, require_equals = true, default_missing_value = "*", value_parser = resource)]
    cleanup: Vec<Option<ResourceName>>,
    /// How many objects that may delete in a second
    #[arg(long, value_name = "N", env = "USHER_CLEANUP_RATE", default_value = "10", value_parser = value_parser!(u32).range(1..=10_000))]
    pub cleanup_rate: u32,
}

/// The variable also takes the values of any other switch.
fn resource(text: &str) -> Result<Option<ResourceName>, &'static str> {
    match text {
        "" | "false" => Ok(None),
        "true" => "*".parse().map(Some),
        _ => text.parse().map(Some),
    }
}

impl CleanupArgs {
    pub fn deletable(&self) -> Deletable {
        Deletable(self.cleanup.iter().flatten().cloned().collect())
    }
}
