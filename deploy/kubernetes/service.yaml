apiVersion: v1
kind: Service
metadata: {name: issuer}
spec:
  selector: {app.kubernetes.io/name: issuer}
  ports: [{name: https, port: 443, targetPort: https}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: issuer}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: issuer}
