# The agent token of the node "web-01". Name one node: a node_prefix rule does not prove which node is calling.
node "web-01" {
  policy = "write"
}

# Consul's agent needs this to sync services. The broker does not ask for it.
service_prefix "" {
  policy = "read"
}
