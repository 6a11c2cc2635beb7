apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: shop
  labels:
    team: storefront
spec:
  containers:
    - name: app
      image: registry.example/web:1.4
---
apiVersion: v1
kind: Pod
metadata:
  name: import
  namespace: shop
spec:
  containers:
    - name: app
      image: registry.example/import:2.0
