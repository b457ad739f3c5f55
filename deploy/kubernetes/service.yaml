# For nodes outside the cluster, make this an internal LoadBalancer in your overlay.
apiVersion: v1
kind: Service
metadata:
  name: sibroker
spec:
  selector: { app.kubernetes.io/name: sibroker }
  ports:
    - { name: api, port: 8650, targetPort: api }
