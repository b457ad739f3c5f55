apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sibroker
spec:
  maxUnavailable: 1
  # A Postgres outage makes every pod unready, and must not block draining a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: sibroker }
