# kubectl apply --kustomize deploy/kubernetes, once the Secret `sova` exists. See docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [sova.yaml]
images:
  - {name: sova, newName: sova, newTag: local}  # Name the image that you built and pushed.
configMapGenerator:
  - name: sova  # Its name gets a hash, so a change to the config is a rolling restart.
    files: [sova.yaml=config.yaml]
