# Whoever can read secrets or run pods here controls Consul. Share it with nothing.
apiVersion: v1
kind: Namespace
metadata:
  name: sibroker
  labels:
    pod-security.kubernetes.io/enforce: restricted
