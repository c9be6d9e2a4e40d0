{{/* The driver's own class for the chosen layer. */}}
{{- define "faultcsi.layerClass" -}}
{{ get (dict "" "faultcsi" "file" "faultcsi-fuse" "disk" "faultcsi-disk") .Values.layer }}
{{- end }}

{{/* The annotations of a class, given (list $ NAME). */}}
{{- define "faultcsi.classAnnotations" -}}
{{- $root := first . }}
{{- $default := first ($root.Values.classes | default list) | default (include "faultcsi.layerClass" $root) }}
{{- if and $root.Values.defaultClass (eq (last .) $default) -}}
{"storageclass.kubernetes.io/is-default-class": "true"}
{{- else -}}
{}
{{- end }}
{{- end }}

{{/* These restart the controller when the group snapshot CRDs have come: the snapshotter looks only as it starts. */}}
{{- define "faultcsi.controllerAnnotations" -}}
{{- if .Capabilities.APIVersions.Has "groupsnapshot.storage.k8s.io/v1/VolumeGroupSnapshotClass" -}}
{"faultcsi.io/group-snapshots": "true"}
{{- else -}}
{}
{{- end }}
{{- end }}
