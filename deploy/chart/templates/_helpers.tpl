{{- /* Short enough for the suffixes that Kubernetes adds to a StatefulSet's name. */ -}}
{{- define "heatsink.name" -}}
{{- $name := ternary .Release.Name (printf "%s-heatsink" .Release.Name) (contains "heatsink" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "heatsink.labels" -}}
{{- dict "app.kubernetes.io/name" "heatsink" "app.kubernetes.io/instance" .Release.Name | toJson -}}
{{- end -}}

{{- define "heatsink.ports" -}}
{{- $ports := dict "http" 8087 -}}
{{- if .Values.config.redis }}{{ $_ := set $ports "redis" 6380 }}{{ end -}}
{{- with dig "jobs" "listen" "" .Values.config -}}
{{- if not (regexMatch "^(0\\.0\\.0\\.0|\\[::\\])?:[0-9]+$" .) -}}
{{- fail "config.jobs.listen must be on every interface, such as 0.0.0.0:6381" -}}
{{- end -}}
{{- $_ := set $ports "jobs" (splitList ":" . | last | atoi) -}}
{{- end -}}
{{- toJson $ports -}}
{{- end -}}

{{- define "heatsink.config" -}}
{{- $name := include "heatsink.name" . -}}
{{- $host := printf "%s.%s" $name .Release.Namespace -}}
{{- $config := deepCopy .Values.config -}}
{{- $drain := dict "delay" (printf "%vs" .Values.drain.delay) "timeout" (printf "%vs" .Values.drain.timeout) -}}
{{- range $key, $value := dict "listen" "0.0.0.0:6380" "http" "0.0.0.0:8087" "data" "/data" "node" "${POD_NAME}" "drain" $drain -}}
{{- if hasKey $config $key }}{{ fail (printf "leave out config.%s: the chart sets it" $key) }}{{ end -}}
{{- $_ := set $config $key $value -}}
{{- end -}}
{{- if hasKey $config "token" }}{{ fail "config.token would be stored in a ConfigMap: set token.secret instead" }}{{ end -}}
{{- $hosts := list $host $name (printf "%s.svc" $host) (printf "%s.svc.cluster.local" $host) -}}
{{- $_ := set $config "http_hosts" (concat ($config.http_hosts | default list) $hosts) -}}
{{- toYaml $config -}}
{{- end -}}

{{- /* The kubelet has no certificate to show, so with client_ca it can only connect. */ -}}
{{- define "heatsink.probe" -}}
{{- $tls := dig "tls" "http" dict .config -}}
{{- if $tls.client_ca -}}
tcpSocket: {port: http}
{{- else -}}
httpGet: {path: {{ .path }}, port: http, scheme: {{ ternary "HTTP" "HTTPS" (empty $tls) }}}
{{- end -}}
{{- end -}}
