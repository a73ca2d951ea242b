{{- $isDaemonSet := include "wasm-ccm.isDaemonSet" . }}
{{- $strategy := pick .Values.updateStrategy "type" }}
{{- if eq $strategy.type "RollingUpdate" }}{{ $strategy = .Values.updateStrategy }}{{ end }}
apiVersion: apps/v1
kind: {{ if $isDaemonSet }}DaemonSet{{ else }}Deployment{{ end }}
metadata:
  {{- include "wasm-ccm.metadata" . | nindent 2 }}
spec:
  {{- if $isDaemonSet }}
  updateStrategy:
  {{- else }}
  replicas: {{ .Values.replicaCount }}
  strategy:
  {{- end }}
    {{- toYaml $strategy | nindent 4 }}
  selector:
    matchLabels:
      {{- include "wasm-ccm.selectorLabels" . | nindent 6 }}
  template:
    {{- include "wasm-ccm.pod" . | nindent 4 }}
{{- if and .Values.podDisruptionBudget.enabled (not $isDaemonSet) (gt (int .Values.replicaCount) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "wasm-ccm.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A pod that is not ready must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "wasm-ccm.selectorLabels" . | nindent 6 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "wasm-ccm.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  clusterIP: None
  # The metrics of a pod that is not ready are the interesting ones.
  publishNotReadyAddresses: true
  ports:
    - name: metrics
      port: {{ .Values.service.port }}
      targetPort: {{ .Values.service.containerPort }}
  selector:
    {{- include "wasm-ccm.selectorLabels" . | nindent 4 }}
