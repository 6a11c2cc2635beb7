{"apiVersion": "hnc.x-k8s.io/v1alpha2", "kind": "HNCConfiguration", "metadata": {"name": "config"}, "spec": {"resources": [{"resource": "secrets", "mode": "Propagate"}]}}
{"apiVersion": "hnc.x-k8s.io/v1alpha2", "kind": "HierarchyConfiguration", "metadata": {"namespace": "team", "name": "hierarchy"}, "spec": {"parent": "org"}}
{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "org"}}
{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team", "labels": {"env": "prod"}}}
{"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "org", "name": "token"}}
{"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "team", "name": "token"}}
