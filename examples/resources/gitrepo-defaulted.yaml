# Allowed, and given the service account `deployer`.
apiVersion: fleet.cattle.io/v1alpha1
kind: GitRepo
metadata:
  name: shop
  namespace: default
spec:
  repo: https://git.example.com/shop
