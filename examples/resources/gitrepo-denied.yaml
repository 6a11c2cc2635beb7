# Denied twice over: for its service account and for its repository.
apiVersion: fleet.cattle.io/v1alpha1
kind: GitRepo
metadata:
  name: miner
  namespace: default
spec:
  repo: https://elsewhere.example.org/miner
  serviceAccount: admin
