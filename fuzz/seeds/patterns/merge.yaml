metadata: {labels: {+(owner): me, team: null}}
spec: {volumes: [{name: host, $patch: delete}]}
