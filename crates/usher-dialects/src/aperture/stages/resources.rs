//! Resources. Flux meters and selectors have field rules only, which leaves the names of infra meters.

use foldhash::HashSet;
use usher_core::budget::Halt;

use super::{Spec, SpecValidator};

/// The stage that checks the names of infra meters.
pub struct Resources;

impl SpecValidator for Resources {
    fn validate(&self, spec: &Spec<'_>) -> Result<(), Halt> {
        let resources = spec.root.get("resources");
        let meters = resources.json.at("infra_meters").members();
        let mut names: HashSet<&str> = meters.iter().map(|(name, _)| *name).collect();
        for collector in resources.get("telemetry_collectors").items() {
            for (name, meter) in collector.get("infra_meters").members() {
                if !names.insert(name) {
                    let place = "telemetry_collectors and infra_meters";
                    spec.refuse(
                        &meter,
                        format!("duplicate infra meter name '{name}' found in {place}"),
                    )?;
                }
            }
        }
        Ok(())
    }
}
