{{- if .Values.serviceMonitor.enabled }}
{{- $monitor := .Values.serviceMonitor }}
{{- $token := ternary .Values.token $monitor.token (empty $monitor.token.secret) }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "heatsink.name" . }}
  labels: {{ merge (include "heatsink.labels" . | fromJson) $monitor.labels | toJson }}
spec:
  {{- /* The alerts expect the job to be called heatsink. */}}
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "heatsink.labels" . | fromJson | toYaml | nindent 6 }}
      app.kubernetes.io/component: nodes
  endpoints:
    - port: http
      authorization:
        credentials:
          name: {{ required "set serviceMonitor.token.secret" $token.secret | quote }}
          key: {{ quote $token.key }}
      {{- if dig "tls" "http" "" .Values.config }}
      scheme: https
      tlsConfig: {{ toJson $monitor.tlsConfig }}
      {{- end }}
{{- end }}
