apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: issuer
resources: [namespace.yaml, rbac.yaml, deployment.yaml, service.yaml]
images:
  - {name: issuer, newName: registry.example.com/issuer, newTag: set-me}
configMapGenerator:
  - name: issuer
    files: [issuer.yaml, policy.cedar]
    # The name stays the same, so a change is reloaded and no pod restarts.
    options: {disableNameSuffixHash: true}
