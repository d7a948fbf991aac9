{{- if and .Values.config .Values.existingConfigMap.name }}
{{- fail "config and existingConfigMap.name are both set: keep one" }}
{{- end }}
{{- /* Helm keeps values as JSON, which would garble any other encoding. */}}
{{- if regexMatch "[\\x00\\x{FFFD}]" .Values.config }}
{{- fail "config is not UTF-8 text: save the file as UTF-8" }}
{{- end }}
{{- if not .Values.existingConfigMap.name }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cellwright.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cellwright.labels" . | nindent 4 }}
data:
  cellwright.yaml: {{ toJson .Values.config }}
{{- end }}
