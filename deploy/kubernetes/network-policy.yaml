# By port, as this base cannot know where your nodes, Consul and Postgres are. Add `from` and `to` in your overlay.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sibroker
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: sibroker }
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{ port: api }]
    - ports: [{ port: metrics }]
      from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - ports: [{ port: 5432 }] # Postgres
    - ports: [{ port: 8501 }] # Consul
