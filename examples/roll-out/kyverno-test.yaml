apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: require-team
policies: [require-team.yaml]
resources: [pods.yaml]
results:
  - {policy: require-team, rule: label, kind: Pod, resources: [shop/web], result: pass}
  - {policy: require-team, rule: label, kind: Pod, resources: [shop/import], result: fail}
