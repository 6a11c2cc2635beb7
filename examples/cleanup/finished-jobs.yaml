# Every night, deletes the Jobs that succeeded more than a week ago.
apiVersion: policies.kyverno.io/v1
kind: DeletingPolicy
metadata:
  name: finished-jobs
spec:
  schedule: "0 3 * * *"
  deletionPropagationPolicy: Background
  matchConstraints:
    resourceRules:
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [jobs]
  conditions:
    - name: finished-a-week-ago
      expression: >-
        object.?status.completionTime.hasValue() &&
        time.now() - timestamp(object.status.completionTime) > duration('168h')
