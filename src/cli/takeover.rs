//! The flags of `usher serve` by which it runs beside Kyverno.

use clap::{Args, ValueEnum};
use usher_core::program::Phase;
use usher_kyverno::takeover::Takeover;

/// The flags that leave a part of the work to Kyverno.
#[derive(Args)]
#[command(next_help_heading = "Beside Kyverno")]
pub struct TakeoverArgs {
    /// Allow everything, patch nothing and fail open; log and count what would have been done
    #[arg(long, env = "USHER_SHADOW")]
    pub shadow: bool,
    /// Whether Kyverno's policies validate, and are checked when they are applied
    #[arg(
        long,
        value_name = "on|off",
        env = "USHER_VALIDATION",
        default_value = "on",
        hide_possible_values = true
    )]
    validation: Switch,
    /// Whether they mutate. On standby they do while Kyverno's mutating webhook is not registered
    #[arg(
        long,
        value_name = "on|standby|off",
        env = "USHER_MUTATION",
        default_value = "on",
        hide_possible_values = true
    )]
    mutation: Mutation,
    /// Whether they generate objects and change existing ones
    #[arg(
        long,
        value_name = "on|off",
        env = "USHER_GENERATION",
        default_value = "on",
        hide_possible_values = true
    )]
    generation: Switch,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Mutation {
    On,
    Standby,
    Off,
}

impl TakeoverArgs {
    pub fn takeover(&self) -> Takeover {
        let phases = [
            (Phase::Validate, self.validation == Switch::Off),
            (Phase::Mutate, self.mutation == Mutation::Off),
            (Phase::Background, self.generation == Switch::Off),
        ];
        let left = phases.into_iter().filter(|(_, is_left)| *is_left);
        Takeover {
            left_phases: left.map(|(phase, _)| phase).collect(),
            standby: (self.mutation == Mutation::Standby && !self.shadow).then(Default::default),
        }
    }
}
