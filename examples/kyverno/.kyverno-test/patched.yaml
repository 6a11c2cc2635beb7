apiVersion: v1
kind: Pod
metadata:
  name: web
  labels:
    team: platform
spec:
  containers:
    - name: web
      image: registry.example.com/web:1.4
