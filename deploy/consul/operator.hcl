# An operator of the service "web": may get its tokens and write its grants.
service "web" {
  policy = "write"
}

# Only strict_policy asks for this. A Service Identity token has it too.
service "web-sidecar-proxy" {
  policy = "write"
}
