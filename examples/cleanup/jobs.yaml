apiVersion: batch/v1
kind: Job
metadata: {namespace: shop, name: import}
status:
  completionTime: "2024-05-01T12:00:00Z"
---
apiVersion: batch/v1
kind: Job
metadata: {namespace: shop, name: export}
status:
  active: 1
