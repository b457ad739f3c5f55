# The broker's own token, in each cluster.
# Whoever holds acl:write can make any token: guard it as you would a management token.
acl = "write"

# With these two, a revocation also removes the service from the catalog. Everything else works without them.
service_prefix "" {
  policy = "write"
}

node_prefix "" {
  policy = "read"
}
