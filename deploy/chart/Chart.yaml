apiVersion: v2
name: usher
description: A small, fast admission controller that runs the policies a cluster already has
type: application
version: 0.1.0
appVersion: 0.1.0
# Match conditions and aggregated discovery are stable from here on.
kubeVersion: ">=1.30.0-0"
keywords: [admission, policy, kyverno]
