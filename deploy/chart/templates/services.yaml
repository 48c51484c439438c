{{- /* Apps use the first. The second names each node, for the StatefulSet and for Prometheus. */ -}}
{{- range $suffix := list "" "-nodes" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "heatsink.name" $ }}{{ $suffix }}
  labels:
    {{- include "heatsink.labels" $ | fromJson | toYaml | nindent 4 }}
    app.kubernetes.io/component: {{ ternary "proxy" "nodes" (empty $suffix) }}
spec:
  {{- if $suffix }}
  clusterIP: None
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{ include "heatsink.labels" $ }}
  ports:
    {{- range $name, $port := include "heatsink.ports" $ | fromJson }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
{{- end }}
