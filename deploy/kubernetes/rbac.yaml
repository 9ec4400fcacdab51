# Lets the issuer ask whether the pod and the service account of an agent's token still exist.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: issuer-token-review}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: issuer-token-review}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: issuer-token-review}
subjects: [{kind: ServiceAccount, name: issuer}]
