apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "etcd.fullname" . }}
  labels:
    {{- include "etcd.labels" . | nindent 4 }}
spec:
  minAvailable: {{ div .Values.members 2 | add1 }} # a quorum
  selector:
    matchLabels:
      {{- include "etcd.selectorLabels" . | nindent 6 }}
