apiVersion: v1
kind: Service
metadata:
  name: {{ include "etcd.fullname" . }}
  labels:
    {{- include "etcd.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "etcd.selectorLabels" . | nindent 4 }}
  ports:
    - {name: client, port: 2379, targetPort: client}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "etcd.fullname" . }}-headless
  labels:
    {{- include "etcd.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # no member is ready before it has found the others
  selector:
    {{- include "etcd.selectorLabels" . | nindent 4 }}
  ports:
    - {name: client, port: 2379, targetPort: client}
    - {name: peer, port: 2380, targetPort: peer}
