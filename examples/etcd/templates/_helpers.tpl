{{/* Short enough for the suffixes that a StatefulSet adds to a name and to its labels. */}}
{{- define "etcd.fullname" -}}
{{- ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "etcd.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "etcd.labels" -}}
{{ include "etcd.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{- define "etcd.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* A member's name in DNS is its pod's name, a dot, and this. */}}
{{- define "etcd.domain" -}}
{{ include "etcd.fullname" . }}-headless.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "etcd.initialCluster" -}}
{{- range $i := until (int .Values.members) }}
{{- $pod := printf "%s-%d" (include "etcd.fullname" $) $i }}
{{- if $i }},{{ end }}{{ $pod }}=http://{{ $pod }}.{{ include "etcd.domain" $ }}:2380
{{- end }}
{{- end }}
