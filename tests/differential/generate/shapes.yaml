# The fields of generated objects. A list holds the values of a field, `[]` the shape of the items
# of a list, and a name the shape of that name. A key that ends in `!` is always there.
Metadata:
  labels:
    app: [web, db, '']
    tier: [web, front, '1', 'true']
    example.com/size: ['1', '10', 1Gi]
  annotations:
    note: ['', web, 'a, b', 'Web *', '["web", "db"]', '{{ request.name }}', 'null', 'a: b', '$(./x)']
    wait: ['0', '30', '7200', 90s, 2m, 1h, '1.5']
    version: [1.2.3, 2.0.0-rc.1, v1.2.3, '1.2']
Container:
  name!: [app, log, proxy, web]
  image!: ['nginx', 'nginx:latest', 'ghcr.io/team/app:1.2.3', 'localhost:5000/log:v2']
  imagePullPolicy: [Always, IfNotPresent]
  args: {'[]': [--debug, web, '', '1']}
  env:
    '[]':
      name!: [MODE, LEVEL, URL]
      value: [web, '1', 'true']
  ports:
    '[]':
      containerPort!: [80, 443, 8080]
      protocol!: [TCP, UDP]
  resources!:
    limits:
      cpu: [100m, '1', '2']
      memory: [128Mi, 1Gi, 1G]
  securityContext:
    privileged: [true, false]
    runAsUser: [0, 1000, 1000000]
    capabilities:
      drop!: {'[]': [ALL, NET_RAW]}
PodSpec:
  containers!: {'[]': Container}
  hostNetwork: [true]
  serviceAccountName: [default, web]
  terminationGracePeriodSeconds: [0, 30, 7200]
  nodeSelector:
    pool: [web, batch]
    disk: [fast, '1']
  tolerations:
    '[]':
      key!: [spot, gpu]
      operator!: [Exists]
      effect: [NoSchedule, NoExecute]
  volumes:
    '[]':
      name!: [data, cache]
      emptyDir!:
        medium: [Memory]
Pod:
  metadata!: Metadata
  spec!: PodSpec
Deployment:
  metadata!: Metadata
  spec!:
    replicas!: [0, 1, 3]
    strategy:
      rollingUpdate!:
        maxSurge!: [1, 25%]
    template!: Pod
ConfigMap:
  metadata!: Metadata
  data!:
    a: Text
    b: Text
Widget:
  metadata!: Metadata
  spec!:
    a!: Any
    b: Any
    text: Text
    count: [0, 1, -1, 2.5, 1000000]
    options:
      mode: [web, db]
      a: Any
    values: {'[]': Any}
    items:
      '[]':
        name: [app, log, web]
        a: Any
Text: ['', web, Web, db, 'we*', '0', '1', '3', '-1', '1.5', '010', '1e3', 'true', 'no', 100m, 1Gi,
  1024Mi, 2m, 30s, 1h, 1.2.3, 1-5, 'a,b', ' web ', 'é', d2Vi, '["web"]', '{"a": 1}', '2024-01-02T03:04:05Z']
Any: [null, '', web, db, 'we*', '*', '0', '1', '3', '1.5', 'true', 100m, 1Gi, 2m, 1h, 1.2.3, 1-5, 0, 1, 3,
  -1, 1.5, 3600, 1000000, true, false, [], [web], [web, db], [web, web], [1, 3], ['1', 1], [null], [[web]],
  [{a: 1}], {}, {a: 1}, {a: web, b: null}]
