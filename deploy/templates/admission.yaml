{{- if .Values.admissionPolicy }}
{{ .Files.Get "policies/trainingjobs.yaml" }}
{{- end }}
