apiVersion: fluxninja.com/v1alpha1
kind: Policy
metadata: {name: tiers, namespace: default, labels: {fluxninja.com/validate: "true"}}
spec:
  circuit:
    evaluation_interval: 0.5s
    components:
      - variable: {constant_output: {value: 40}, out_ports: {output: {signal_name: SIZE}}}
      - flow_control:
          rate_limiter:
            selectors: [{control_point: ingress, label_matcher: {expression: {label_matches: {label: a, regex: "^b+"}}}}]
            in_ports: {bucket_capacity: {signal_name: SIZE}, fill_amount: {constant_signal: {value: 10}}}
            parameters: {interval: 1s}
  resources:
    flow_control:
      classifiers:
        - selectors: [{control_point: ingress}]
          rules:
            user: {extractor: {jwt: {from: request.http.bearer, json_pointer: /sub}}}
            route: {extractor: {path_templates: {template_values: {"/users/{id}/*": users}}}}
        - selectors: [{control_point: egress}]
          rego:
            labels: {tier: {}}
            module: |
              package tiers
              import future.keywords.in
              gold(name) { name in {"a", `b`} }
              tier := [x | x := input.users[_]; gold(lower(x))]
