{op: move, from: /spec/containers/0/args/1, path: /metadata/labels/a~1b}
