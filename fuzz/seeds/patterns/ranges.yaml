spec: {containers: [{<(name): app, resources: {limits: {memory: ">=64Mi & <2Gi", cpu: 100m-2}}}]}
---
spec: {containers: [{name: app, resources: {limits: {memory: 3Gi}}}]}
