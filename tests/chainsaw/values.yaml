# The chart's values for the Chainsaw tests.
log: {format: text}
dialects:
  kyverno:
    exceptionNamespaces: ["*"]
images:
  readSecrets: ["*/*"]
cleanup:
  delete: [{apiGroups: [""], resources: [pods]}]
