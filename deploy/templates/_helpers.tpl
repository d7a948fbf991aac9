{{/* Short enough for the suffixes, and for the revision label of a StatefulSet's pods. */}}
{{- define "cellwright.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-cellwright") (contains "cellwright" .Release.Name) -}}
{{ $name | trunc 43 | trimSuffix "-" }}
{{- end }}

{{- define "cellwright.postgresName" -}}
{{ include "cellwright.name" . }}-postgres
{{- end }}

{{- define "cellwright.releaseLabels" -}}
app.kubernetes.io/name: cellwright
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cellwright.labels" -}}
{{ include "cellwright.releaseLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "cellwright.schedulerPods" -}}
{{ include "cellwright.releaseLabels" . }}
app.kubernetes.io/component: scheduler
{{- end }}

{{- define "cellwright.postgresPods" -}}
{{ include "cellwright.releaseLabels" . }}
app.kubernetes.io/component: postgres
{{- end }}

{{- define "cellwright.scheme" -}}
{{ if .Values.tls.existingSecret }}https{{ else }}http{{ end }}
{{- end }}

{{/* Given a user id. With the next one, it meets the "restricted" Pod Security Standard. */}}
{{- define "cellwright.podSecurity" -}}
runAsNonRoot: true
runAsUser: {{ . }}
runAsGroup: {{ . }}
fsGroup: {{ . }}
fsGroupChangePolicy: OnRootMismatch
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "cellwright.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* What the scheduler's pods and the trial database's have in common. */}}
{{- define "cellwright.podSettings" -}}
{{- /* Service links would set CELLWRIGHT_* variables, which are read as flags. */ -}}
enableServiceLinks: false
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
