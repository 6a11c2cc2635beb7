generate:
  write: [{apiGroups: [""], resources: [configmaps]}]
