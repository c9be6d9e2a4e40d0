# These classes are apart from the base, which must apply on a cluster that has no snapshot CRDs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - class.yaml
  - group-class.yaml
labels:
  - pairs:
      app.kubernetes.io/name: faultcsi
