# Pods must pin their images, and get the team label of the platform unless they have one.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: pod-basics
spec:
  rules:
    - name: default-team
      match:
        any:
          - resources:
              kinds: [Pod]
      mutate:
        patchStrategicMerge:
          metadata:
            labels:
              +(team): platform
    - name: pinned-images
      match:
        any:
          - resources:
              kinds: [Pod]
      validate:
        failureAction: Enforce
        message: Images need a tag other than latest.
        pattern:
          spec:
            containers:
              - image: "*:* & !*:latest"
