# install.sh creates this, with the ConfigMap that holds the program and the list of its flaws.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ledger
spec:
  selector:
    matchLabels: {app: ledger}
  template:
    metadata:
      labels: {app: ledger}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 2
      containers:
        - name: ledger
          image: busybox:stable
          command: [/app/cgi-bin/ledger, serve]
          env:
            - name: FLAWS
              valueFrom:
                configMapKeyRef: {name: ledger, key: flaws}
          resources:
            requests: {cpu: 20m} # so that a busy node does not starve the probe
          readinessProbe:
            httpGet: {path: /cgi-bin/ledger/ready, port: 8080}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 1
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: program, mountPath: /app/cgi-bin}
      volumes:
        - name: program
          configMap:
            name: ledger
            items: [{key: ledger.sh, path: ledger, mode: 0755}]
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: faultcsi
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 64Mi}
