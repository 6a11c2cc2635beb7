//! The flags of `usher serve` for previews.

use std::time::Duration;

use clap::Args;

use crate::replica_state::is_preview_key;
use crate::runtime::PreviewOptions;

/// The flags of previews.
#[derive(Args)]
#[command(next_help_heading = "Preview")]
pub struct PreviewArgs {
    /// How long a policy that is being applied is tried on existing objects; 0 for not at all
    #[arg(long, value_name = "DURATION", env = "USHER_PREVIEW_TIME", default_value = "2s", value_parser = humantime::parse_duration)]
    preview_time: Duration,
    /// Without --register, answer previews at /preview/KEY. Keep it secret
    #[arg(long, value_name = "KEY", env = "USHER_PREVIEW_KEY", hide_env_values = true)]
    preview_key: Option<String>,
}

impl PreviewArgs {
    /// Nothing if no preview would be asked for.
    pub fn into_options(self, registers: bool) -> anyhow::Result<Option<PreviewOptions>> {
        let Self { preview_time: time, preview_key: key } = self;
        if let Some(key) = &key {
            anyhow::ensure!(!registers, "--register makes its own key, so leave out --preview-key");
            anyhow::ensure!(is_preview_key(key), "--preview-key takes 32 to 63 of a-z and 0-9");
        }
        let is_on = !time.is_zero() && (registers || key.is_some());
        Ok(is_on.then_some(PreviewOptions { time, key }))
    }
}
