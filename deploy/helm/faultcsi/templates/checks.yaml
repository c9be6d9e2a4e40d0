{{- if and .Values.layer (not .Values.classes) (not .Values.defaultClass) }}
{{- fail "layer needs classes or defaultClass" }}
{{- end }}

{{- /* Volumes would stay bound, and have no data. */}}
{{- range dig "spec" "template" "spec" "volumes" list (lookup "apps/v1" "DaemonSet" "faultcsi" "faultcsi-node") }}
{{- if and (eq .name "data") (ne (dig "hostPath" "path" "" .) $.Values.dataDir) }}
{{- $present := .hostPath.path }}
{{- range (lookup "v1" "PersistentVolume" "" "").items }}
{{- if eq (dig "spec" "csi" "driver" "" .) "faultcsi.io" }}
{{- fail (printf "dataDir cannot change from %s while it holds data, such as that of persistentvolume/%s" $present .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
