{{- if and (gt (int .Values.replicas) 1) (not .Values.config.etcd) }}
{{- fail "several nodes must share their state: list the members of your etcd under config.etcd" }}
{{- end }}
{{- if not (or .Values.token.secret .Values.config.tokens) }}
{{- fail "the API needs a token: set token.secret to the name of a Secret that holds one" }}
{{- end }}
{{- $env := deepCopy .Values.secretEnv }}
{{- if .Values.token.secret }}{{ $_ := set $env "HEATSINK_TOKEN" .Values.token }}{{ end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "heatsink.name" . }}
  labels: {{ include "heatsink.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "heatsink.name" . }}-nodes
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {{ include "heatsink.labels" . }}
  template:
    metadata:
      labels: {{ include "heatsink.labels" . }}
      {{- /* A changed configuration restarts the nodes one by one. */}}
      {{- $checksum := dict "checksum/config" (include "heatsink.config" . | sha256sum) }}
      annotations: {{ merge $checksum .Values.podAnnotations | toJson }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drain.delay .Values.drain.timeout 10 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "heatsink.labels" . }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: heatsink
          image: {{ required "set image to the one that you built from the Dockerfile" .Values.image | quote }}
          args: [serve, --config, /etc/heatsink/heatsink.yaml]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- range $name, $from := $env }}
            - name: {{ quote $name }}
              valueFrom:
                secretKeyRef:
                  name: {{ required (printf "secretEnv.%s needs a secret" $name) $from.secret | quote }}
                  key: {{ required (printf "secretEnv.%s needs a key" $name) $from.key | quote }}
            {{- end }}
          ports:
            {{- range $name, $port := include "heatsink.ports" . | fromJson }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          startupProbe:
            {{ include "heatsink.probe" (dict "path" "/healthz" "config" .Values.config) }}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            {{ include "heatsink.probe" (dict "path" "/readyz" "config" .Values.config) }}
            periodSeconds: 2
            timeoutSeconds: 2
          {{- /* Patient, since killing a node that is only busy makes an incident worse. */}}
          livenessProbe:
            {{ include "heatsink.probe" (dict "path" "/healthz" "config" .Values.config) }}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/heatsink, readOnly: true}
            {{- range $i, $secret := .Values.secretFiles }}
            - {name: secret-{{ $i }}, mountPath: /secrets/{{ $secret }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "heatsink.name" . }}}
        {{- range $i, $secret := .Values.secretFiles }}
        - name: secret-{{ $i }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ .Values.storage.size }}}
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
