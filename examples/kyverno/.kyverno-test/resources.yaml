apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
    - name: web
      image: registry.example.com/web:1.4
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels:
      team: shop
  template:
    metadata:
      labels:
        team: shop
    spec:
      containers:
        - name: worker
          image: registry.example.com/worker:latest
