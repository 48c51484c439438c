apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "heatsink.name" . }}
  labels: {{ include "heatsink.labels" . }}
data:
  heatsink.yaml: |
    {{- include "heatsink.config" . | nindent 4 }}
