# A tenant's policy that reads a Secret. Its author needs the right to read that Secret.
apiVersion: kyverno.io/v1
kind: Policy
metadata:
  name: needs-database
  namespace: team-a
spec:
  background: false
  rules:
    - name: secret-has-password
      match:
        any:
          - resources:
              kinds: [Deployment]
      context:
        - name: db
          apiCall:
            urlPath: /api/v1/namespaces/team-a/secrets/db
      validate:
        failureAction: Enforce
        message: Add a password to the Secret db first.
        deny:
          conditions:
            all:
              - {key: password, operator: AnyNotIn, value: "{{ keys(db.data) }}"}
