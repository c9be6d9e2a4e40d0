# For a cluster that has the snapshot CRDs and no controller for them. It goes with the base, whose namespace it uses.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - controller.yaml
labels:
  - pairs:
      app.kubernetes.io/name: faultcsi
