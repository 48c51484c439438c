{{- /* A budget for a lone node would either allow everything or keep its machine from ever being drained. */ -}}
{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "heatsink.name" . }}
  labels: {{ include "heatsink.labels" . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "heatsink.labels" . }}
{{- end }}
