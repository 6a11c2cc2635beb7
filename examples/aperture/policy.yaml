# Gives each user ten requests a second, in bursts of up to forty.
apiVersion: fluxninja.com/v1alpha1
kind: Policy
metadata:
  name: per-user
  namespace: aperture-system
  labels:
    fluxninja.com/validate: "true"
spec:
  circuit:
    components:
      - flow_control:
          rate_limiter:
            selectors:
              - control_point: ingress
            in_ports:
              bucket_capacity: {constant_signal: {value: 40}}
              fill_amount: {constant_signal: {value: 10}}
            parameters:
              interval: 1s
              limit_by_label_key: user
  resources:
    flow_control:
      classifiers:
        - selectors:
            - control_point: ingress
          rules:
            user:
              extractor:
                jwt: {from: request.http.bearer, json_pointer: /sub}
