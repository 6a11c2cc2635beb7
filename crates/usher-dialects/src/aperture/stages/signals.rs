//! Within each circuit, a signal has one producer, and a signal that is read has one. Loops are legal.

use foldhash::HashSet;
use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::spec::{Field, nearest};

use super::{Spec, SpecValidator};

/// The stage that checks how signals connect the components.
pub struct Signals;

/// The `signal_name` of each port of one circuit.
#[derive(Default)]
struct Scope<'a> {
    id: String,
    inputs: Vec<Field<'a>>,
    outputs: Vec<Field<'a>>,
}

impl SpecValidator for Signals {
    fn validate(&self, spec: &Spec<'_>) -> Result<(), Halt> {
        let mut scopes = Vec::new();
        gather(&spec.root.get("circuit"), "root".to_owned(), &mut scopes);
        let mut produced = Vec::new();
        for scope in &scopes {
            let mut names = HashSet::default();
            for output in scope.outputs.iter().filter(|output| !names.insert(output.json.text())) {
                let name = output.json.text();
                spec.refuse(
                    output,
                    format!("duplicate signal definition for signal name: {name}"),
                )?;
            }
            produced.push(names);
        }
        // A suggestion compares a name with every other, so only the first few get one.
        let mut suggestions = 0..10;
        for (Scope { id, inputs, .. }, names) in scopes.iter().zip(&produced) {
            for input in inputs.iter().filter(|input| !names.contains(input.json.text())) {
                let name = input.json.text();
                let hint =
                    (name.len() <= 64 && names.len() <= 1000 && suggestions.next().is_some())
                        .then(|| nearest(name, names.iter().copied()))
                        .flatten()
                        .map_or(String::new(), |near| format!("; did you mean {near}?"));
                spec.refuse(
                    input,
                    format!("undefined signal: {{SubCircuitID:{id} SignalName:{name}}}{hint}"),
                )?;
            }
        }
        Ok(())
    }
}

fn gather<'a>(circuit: &Field<'a>, id: String, scopes: &mut Vec<Scope<'a>>) {
    let mut scope = Scope { id, ..Scope::default() };
    let position = scopes.len();
    for (index, component) in circuit.get("components").items().iter().enumerate() {
        let nested = component.get("nested_circuit");
        if nested.is_set() {
            named_ports(&nested.get("in_ports_map"), &mut scope.inputs);
            named_ports(&nested.get("out_ports_map"), &mut scope.outputs);
            gather(&nested, format!("{}.{index}", scope.id), scopes);
        } else {
            scope.add_ports_below(component);
        }
    }
    scopes.insert(position, scope);
}

impl<'a> Scope<'a> {
    /// A scaler has ports in its backend and its controllers.
    fn add_ports_below(&mut self, field: &Field<'a>) {
        match field.json {
            Json::Array(_) => field.items().iter().for_each(|item| self.add_ports_below(item)),
            Json::Object(_) => {
                for (key, member) in field.members() {
                    match (key, member.json) {
                        ("in_ports", Json::Object(_)) => named_ports(&member, &mut self.inputs),
                        ("out_ports", Json::Object(_)) => named_ports(&member, &mut self.outputs),
                        _ => self.add_ports_below(&member),
                    }
                }
            }
            _ => {}
        }
    }
}

/// A port without a name is a constant, or an output that nothing reads.
fn named_ports<'a>(group: &Field<'a>, found: &mut Vec<Field<'a>>) {
    for (_, entry) in group.members() {
        let ports = if let Json::Array(_) = entry.json { entry.items() } else { vec![entry] };
        let names = ports.iter().map(|port| port.get("signal_name"));
        found.extend(names.filter(|name| !name.json.text().is_empty()));
    }
}
