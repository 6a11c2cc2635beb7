//! Components, ports and signals.

use serde_json::json;

use super::Expected::{Allowed, Denied};
use super::{SELECTORS, ask, assert_cases, circuit, policy, serve};
use crate::support::review::Review;

fn source(signal: &str) -> String {
    format!("{{bool_variable: {{out_ports: {{output: {{signal_name: {signal}}}}}}}}}")
}

fn pipe(from: &str, to: &str) -> String {
    format!(
        "{{max: {{in_ports: {{inputs: [{{signal_name: {from}}}]}}, out_ports: {{output: {{signal_name: {to}}}}}}}}}"
    )
}

fn nested(maps: &str, components: &str) -> String {
    format!("{{nested_circuit: {{components: [{components}], {maps}}}}}")
}

fn of(components: &[String]) -> String {
    circuit(&components.join(", "))
}

#[tokio::test]
async fn a_component_must_be_one_that_can_be_built() {
    let gradient = |least| format!("{{slope: 1, min_gradient: {least}, max_gradient: 2}}");
    let controller =
        |least| circuit(&format!("{{gradient_controller: {{parameters: {}}}}}", gradient(least)));
    let aimd = |least| {
        circuit(&format!(
            "{{flow_control: {{aimd_load_scheduler: {{parameters: {{gradient: {},
              load_scheduler: {{{SELECTORS}}}, alerter: {{alert_name: a}}}}}}}}}}",
            gradient(least)
        ))
    };
    let private = |owner, name| {
        circuit(&format!(
            "{{{owner}: {{private: {{'@type': type.googleapis.com/aperture.policy.private.v1.{name}}}}}}}"
        ))
    };
    let disorder = "max_gradient must be greater than min_gradient";
    assert_cases([
        (circuit("{}"), Denied("unknown component type: <nil> (field spec.circuit.components[0])")),
        (circuit("{emma: {}}"), Denied("unknown component type: <nil>")),
        (circuit("{flow_control: {}}"), Denied("unsupported/missing component type, proto: ")),
        (circuit("{auto_scale: {}}"), Denied("unsupported/missing component type, proto: ")),
        (controller(2), Allowed),
        (controller(3), Denied(disorder)),
        (aimd(2), Allowed),
        (aimd(3), Denied(disorder)),
        (private("flow_control", "LoadActuator"), Allowed),
        (private("auto_scale", "LoadActuator"), Denied("unknown auto scale type")),
        (private("auto_scale", "Other"), Denied("expected the type of a generated component")),
    ])
    .await;
}

#[tokio::test]
async fn what_upstream_panics_on_is_denied() {
    let sma = |interval| {
        format!(
            "{{circuit: {{evaluation_interval: {interval}, components: [{{sma: {{parameters: {{sma_window: 5s}}}}}}]}}}}"
        )
    };
    assert_cases([
        (circuit("{query: {}}"), Denied("query has no known member")),
        (sma("0s"), Denied("evaluation_interval is not 0s")),
        (sma("1s"), Allowed),
    ])
    .await;
}

#[tokio::test]
async fn a_scaler_has_ports_in_its_backend_and_its_controllers() {
    let replicas = "kubernetes_replicas: {out_ports: {actual_replicas: {signal_name: PODS}},
        kubernetes_object_selector: {namespace: a, api_version: v1, kind: K, name: b}}";
    let scaler = |backend: &str, direction: &str, controller: &str| {
        circuit(&format!(
            "{{auto_scale: {{auto_scaler: {{scaling_backend: {{{backend}}},
              scale_{direction}_controllers: [{{alerter: {{alert_name: a}}, controller: {{{controller}}}}}],
              scaling_parameters: {{scale_in_alerter: {{alert_name: a}}, scale_out_alerter: {{alert_name: a}}}}}}}}}}"
        ))
    };
    let reading = |signal| format!("gradient: {{in_ports: {{signal: {{signal_name: {signal}}}}}}}");
    assert_cases([
        (scaler(replicas, "out", &reading("PODS")), Allowed),
        (scaler(replicas, "in", &reading("CPU")), Denied("SignalName:CPU}")),
        (scaler("", "in", "gradient: {}"), Denied("unsupported scaler type: ")),
        (
            scaler(replicas, "out", ""),
            Denied("scale out controller is not defined or of unexpected type"),
        ),
        (
            scaler(replicas, "in", ""),
            Denied("scale in controller is not defined or of unexpected type"),
        ),
        (
            scaler(replicas, "in", "gradient: {parameters: {slope: 0}}"),
            Denied("failed to unmarshal nested circuit: "),
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_signal_has_one_producer_in_the_circuit_that_reads_it() {
    let undefined = "undefined signal: {SubCircuitID:root SignalName:LOAD} \
        (field spec.circuit.components[0].max.in_ports.inputs[0].signal_name)";
    let load = || source("LOAD");
    assert_cases([
        (of(&[pipe("LOAD", "OUT")]), Denied(undefined)),
        (of(&[pipe("LAOD", "OUT"), load()]), Denied("did you mean LOAD?")),
        (of(&[pipe("LOAD", "OUT"), load()]), Allowed),
        (of(&[pipe("A", "B"), pipe("B", "A")]), Allowed),
        (of(&[pipe("''", "''"), source("''")]), Allowed),
        (of(&[load(), load()]), Denied("duplicate signal definition for signal name: LOAD")),
        (of(&[load(), nested("", &load())]), Allowed),
        (
            of(&[load(), nested("", &nested("", &pipe("LOAD", "OUT")))]),
            Denied("{SubCircuitID:root.1.0 SignalName:LOAD}"),
        ),
        (of(&[pipe("LOAD", "OUT"), nested("", &load())]), Denied(undefined)),
    ])
    .await;
}

#[tokio::test]
async fn the_port_maps_of_a_nested_circuit_belong_to_the_outer_one() {
    let ingress = "{nested_signal_ingress: {port_name: x, out_ports: {signal: {signal_name: IN}}}}";
    let egress = "{nested_signal_egress: {port_name: x, in_ports: {signal: {signal_name: IN}}}}";
    let maps = "in_ports_map: {x: {signal_name: LOAD}}, out_ports_map: {x: {signal_name: DONE}}";
    let both = || nested(maps, &format!("{ingress}, {egress}"));
    assert_cases([
        (of(&[source("LOAD"), both(), pipe("DONE", "OUT")]), Allowed),
        (of(&[both()]), Denied("{SubCircuitID:root SignalName:LOAD}")),
        (of(&[nested("", ingress)]), Allowed),
        (of(&[nested("in_ports_map: {x: {}}", "")]), Denied("port x not found in nested circuit")),
        (
            of(&[nested("out_ports_map: {x: {}}", ingress)]),
            Denied("port x not found in nested circuit"),
        ),
        (of(&[nested("in_ports_map: {x: {}}", &nested("", ingress))]), Denied("port x not found")),
        (
            of(&[nested("", &[ingress; 2].join(","))]),
            Denied("duplicate ingress port x in nested circuit"),
        ),
        (
            of(&[nested("", &[egress; 2].join(","))]),
            Denied("duplicate egress port x in nested circuit"),
        ),
    ])
    .await;
}

#[tokio::test]
async fn circuits_nest_as_deep_as_a_request_can() {
    let innermost = json!({"max": {"in_ports": {"inputs": [{"signal_name": "LOAD"}]}}});
    let outermost =
        (0..80).fold(innermost, |inner, _| json!({"nested_circuit": {"components": [inner]}}));
    let mut deep = policy("{}");
    deep["spec"] = json!({"circuit": {"components": [outermost]}});
    let answer = ask(&serve().await, &Review::create(deep)).await;
    let scope = format!("{{SubCircuitID:root{} SignalName:LOAD}}", ".0".repeat(80));
    assert!(answer.message().contains(&scope), "{answer:?}");
}
