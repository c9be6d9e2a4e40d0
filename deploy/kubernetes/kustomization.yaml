apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - admission.yaml
  - driver.yaml
  - classes.yaml
  - peer-keys.yaml
  - controller-rbac.yaml
  - node-rbac.yaml
  - controller.yaml
  - node.yaml
labels:
  - pairs:
      app.kubernetes.io/name: faultcsi
# The kubelet directory is set once, as KUBELET_DIR in node.yaml.
replacements:
  - source:
      kind: DaemonSet
      fieldPath: spec.template.spec.containers.[name=driver].env.[name=KUBELET_DIR].value
    targets:
      - select:
          kind: DaemonSet
        fieldPaths:
          - spec.template.spec.containers.[name=driver].volumeMounts.[name=kubelet].mountPath
          - spec.template.spec.volumes.[name=kubelet].hostPath.path
