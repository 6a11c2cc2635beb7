apiVersion: fleet.cattle.io/v1alpha1
kind: Policy
metadata: {name: tenant, namespace: default}
requireServiceAccount: true
allowedServiceAccounts: [deployer]
gitRepo:
  defaultServiceAccount: deployer
  allowedRepoPatterns: ['https://git\.example\.com/.*']
---
apiVersion: fleet.cattle.io/v1alpha1
kind: GitRepoRestriction
metadata: {name: old, namespace: default}
allowedTargetNamespaces: [apps]
---
apiVersion: fleet.cattle.io/v1alpha1
kind: GitRepo
metadata: {name: shop, namespace: default}
spec: {repo: "https://git.example.com/shop", targetNamespace: apps}
