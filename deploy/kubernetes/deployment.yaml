apiVersion: apps/v1
kind: Deployment
metadata:
  name: sibroker
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: sibroker }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: sibroker }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8651"
    spec:
      automountServiceAccountToken: false
      # Service links would add variables such as SIBROKER_PORT, among the server's own.
      enableServiceLinks: false
      # drain_delay (10 s), then the requests and the loops in flight (19 s at most), and some to spare.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: sibroker }
      containers:
        - name: sibroker
          image: sibroker
          env:
            - { name: SIBROKER_CONFIG, value: /etc/sibroker/config/sibroker.toml }
          ports:
            - { name: api, containerPort: 8650 }
            - { name: metrics, containerPort: 8651 }
          # The metrics port is plain HTTP, so the probes work whatever TLS the API asks for.
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # Whole folders, never subPath: only then does a changed secret reach the running server.
          volumeMounts:
            - { name: config, mountPath: /etc/sibroker/config, readOnly: true }
            - { name: secrets, mountPath: /etc/sibroker/secrets, readOnly: true }
            - { name: tls, mountPath: /etc/sibroker/tls, readOnly: true }
      volumes:
        - name: config
          configMap: { name: sibroker }
        - name: secrets
          secret: { secretName: sibroker, defaultMode: 0440 }
        - name: tls
          secret: { secretName: sibroker-tls, defaultMode: 0440 }
