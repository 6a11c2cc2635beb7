# Deployments in this namespace come from the company's Git server, and run as `deployer`.
apiVersion: fleet.cattle.io/v1alpha1
kind: Policy
metadata:
  name: tenant
  namespace: default
requireServiceAccount: true
allowedServiceAccounts: [deployer]
gitRepo:
  defaultServiceAccount: deployer
  allowedRepoPatterns: ['https://git\.example\.com/.*']
