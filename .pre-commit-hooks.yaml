- id: usher-check
  name: Check the policies
  entry: usher check
  args: [.]
  language: system
  files: \.(ya?ml|json|tpl)$
  pass_filenames: false
- id: usher-apply
  name: Check the manifests against the policies
  entry: usher apply
  args: [., --resource, ., --baseline, HEAD]
  language: system
  files: \.(ya?ml|json|tpl)$
  pass_filenames: false
