apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "postgresql.fullname" . }}
  labels:
    {{- include "postgresql.labels" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ include "postgresql.fullname" . }}-headless
  selector:
    matchLabels:
      {{- include "postgresql.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "postgresql.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/configmap.yaml") . | sha256sum }}
        kubectl.kubernetes.io/default-container: postgresql
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext: {{ toJson .Values.podSecurityContext }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      initContainers:
        - name: init
          image: {{ include "postgresql.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [sh, /etc/postgresql/init.sh]
          env: &env
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
            - {name: PGUSER, value: postgres}
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts: &mounts
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: wal, mountPath: /var/lib/postgresql/wal}
            - {name: config, mountPath: /etc/postgresql}
            - {name: auth, mountPath: /etc/postgresql-auth}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: shm, mountPath: /dev/shm}
      containers:
        - name: postgresql
          image: {{ include "postgresql.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [postgres, --config-file=/etc/postgresql/postgresql.conf]
          env: *env
          ports:
            - {name: postgresql, containerPort: 5432}
          startupProbe: # recovery after a crash may take long
            exec: &isReady
              command: [pg_isready, --host=127.0.0.1]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            exec: *isReady
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            exec: *isReady
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [pg_ctl, stop, --mode=fast] # SIGTERM would wait for every client to leave
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts: *mounts
      volumes:
        - name: config
          configMap:
            name: {{ include "postgresql.fullname" . }}
        - name: auth
          secret:
            secretName: {{ include "postgresql.secretName" . }}
        - name: socket
          emptyDir: {}
        - name: shm
          emptyDir: {medium: Memory}
  volumeClaimTemplates:
    {{- range $name, $claim := .Values.persistence }}
    - metadata:
        name: {{ $name }}
      spec:
        {{- with $claim.storageClass }}
        storageClassName: {{ . }}
        {{- end }}
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: {{ $claim.size }}
    {{- end }}
