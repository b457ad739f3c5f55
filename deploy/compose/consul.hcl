primary_datacenter   = "dc1"
disable_update_check = true

acl {
  enabled        = true
  default_policy = "deny"
}

connect {
  enabled = true
}
