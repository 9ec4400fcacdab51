# Its token fetches the cluster's public keys, and has agents' tokens reviewed (rbac.yaml).
apiVersion: v1
kind: ServiceAccount
metadata: {name: issuer}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: issuer}
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: issuer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: issuer}
    spec:
      serviceAccountName: issuer
      # The Service would otherwise set variables named ISSUER_*.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: issuer}
      containers:
        - name: issuer
          image: issuer
          args: [serve, --json, --drain=5s]
          env:
            - {name: ISSUER_CONFIG, value: /etc/issuer/issuer.yaml}
            - name: ISSUER_STORE
              valueFrom:
                secretKeyRef: {name: issuer-store, key: url}
          ports: [{name: https, containerPort: 8400}]
          # A start may wait five minutes for another replica's migration.
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # None has a subPath, which would never see a change.
          volumeMounts:
            - {name: config, mountPath: /etc/issuer, readOnly: true}
            - {name: keys, mountPath: /var/lib/issuer/keys, readOnly: true}
            - {name: tls, mountPath: /etc/issuer-tls, readOnly: true}
            - {name: tmp, mountPath: /tmp} # A gateway keeps a git push here while it checks it.
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: config
          configMap: {name: issuer}
        - name: keys
          secret: {secretName: issuer-keys, defaultMode: 0440}
        - name: tls
          secret: {secretName: issuer-tls, defaultMode: 0440}
