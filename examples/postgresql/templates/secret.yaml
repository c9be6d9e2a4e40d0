{{- if not .Values.auth.existingSecret }}
{{- $name := include "postgresql.fullname" . }}
{{- $stored := dig "data" "password" "" (lookup "v1" "Secret" .Release.Namespace $name) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels:
    {{- include "postgresql.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep # as the claims are kept
data:
  password: {{ $stored | default (.Values.auth.password | default (randAlphaNum 24) | toString | b64enc) | quote }}
{{- end }}
