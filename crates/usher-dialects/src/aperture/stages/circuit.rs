//! What upstream finds when it builds each component of a circuit, or the parts that one expands to.

use foldhash::HashSet;
use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::spec::Field;

use super::field_rules::failure;
use super::{Spec, SpecValidator};
use crate::aperture::scalar;

/// The stage that checks each component of the circuit.
pub struct Components;

impl SpecValidator for Components {
    fn validate(&self, spec: &Spec<'_>) -> Result<(), Halt> {
        let circuit = spec.root.get("circuit");
        circuit.get("components").items().iter().try_for_each(|one| component(spec, one))
    }
}

/// The member of a message that is one choice group.
fn chosen<'a>(field: &Field<'a>) -> Option<(&'a str, Field<'a>)> {
    field.members().pop()
}

fn number(value: Json<'_>, key: &str) -> f64 {
    scalar::float(value.at(key)).unwrap_or(0.0)
}

fn component(spec: &Spec<'_>, field: &Field<'_>) -> Result<(), Halt> {
    let Some((kind, inner)) = chosen(field) else {
        return spec.refuse(field, "unknown component type: <nil>");
    };
    let interval = || number(spec.root.json.at("circuit"), "evaluation_interval");
    match kind {
        "gradient_controller" => gradient(spec, &inner.get("parameters")),
        "nested_circuit" => nested_circuit(spec, &inner),
        "sma" if interval() == 0.0 => {
            spec.refuse(&inner, "an sma needs a circuit whose evaluation_interval is not 0s")
        }
        "query" | "flow_control" | "auto_scale" => match chosen(&inner) {
            None => spec.refuse(
                &inner,
                format!("unsupported/missing component type, proto: {kind} has no known member"),
            ),
            Some(("aimd_load_scheduler" | "adaptive_load_scheduler", scheduler)) => {
                gradient(spec, &scheduler.get("parameters").get("gradient"))
            }
            Some(("auto_scaler", scaler)) => auto_scaler(spec, &scaler),
            Some(("private", part)) => {
                let name = chosen(&part).map_or("", |(name, _)| name);
                if name.is_empty() || name.starts_with("PodScale") != (kind == "auto_scale") {
                    spec.refuse(&part, format!("unknown {} type: {name}", kind.replace('_', " ")))
                } else {
                    Ok(())
                }
            }
            Some(_) => Ok(()),
        },
        _ => Ok(()),
    }
}

fn gradient(spec: &Spec<'_>, parameters: &Field<'_>) -> Result<(), Halt> {
    let [least, most] = ["min_gradient", "max_gradient"].map(|key| number(parameters.json, key));
    if most < least {
        spec.refuse(
            &parameters.get("max_gradient"),
            "max_gradient must be greater than min_gradient",
        )?;
    }
    Ok(())
}

fn auto_scaler(spec: &Spec<'_>, scaler: &Field<'_>) -> Result<(), Halt> {
    let backend = scaler.get("scaling_backend");
    if chosen(&backend).is_none() {
        spec.refuse(&backend, "unsupported scaler type: kubernetes_replicas is required")?;
    }
    for direction in ["out", "in"] {
        for entry in scaler.get(&format!("scale_{direction}_controllers")).items() {
            let controller = entry.get("controller");
            if chosen(&controller).is_none() {
                let reason =
                    format!("scale {direction} controller is not defined or of unexpected type");
                spec.refuse(&controller, reason)?;
            }
            // It becomes a gradient controller. Its own bounds keep the two gradients in order.
            let parameters = controller.get("gradient").get("parameters");
            if parameters.is_set() && number(parameters.json, "slope") == 0.0 {
                let advice = "a number other than 0 is required";
                let cause = failure("GradientController.Parameters", "Slope", "required", advice);
                spec.refuse(
                    &parameters.get("slope"),
                    format!("failed to unmarshal nested circuit: {cause}"),
                )?;
            }
        }
    }
    Ok(())
}

fn nested_circuit(spec: &Spec<'_>, circuit: &Field<'_>) -> Result<(), Halt> {
    let children = circuit.get("components").items();
    children.iter().try_for_each(|child| component(spec, child))?;
    for (direction, map) in [("ingress", "in_ports_map"), ("egress", "out_ports_map")] {
        let kind = format!("nested_signal_{direction}");
        let mut names = HashSet::default();
        for gate in children.iter().map(|child| child.get(&kind)).filter(Field::is_set) {
            let name = gate.json.at("port_name").text();
            if !names.insert(name) {
                let reason = format!("duplicate {direction} port {name} in nested circuit");
                spec.refuse(&gate.get("port_name"), reason)?;
            }
        }
        for (name, port) in circuit.get(map).members() {
            if !names.contains(name) {
                spec.refuse(&port, format!("port {name} not found in nested circuit"))?;
            }
        }
    }
    Ok(())
}
