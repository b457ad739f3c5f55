# Much that HCL 1 allows and HCL 2 does not. Every check is aimed at a closed loopback port.
service {
  name = "web", id = "web 1/\"é\"" // commas, and an ID that needs escaping
  port = 0x1F90
  address = "127.0.0.1"
  tags = ["v1", "${literal}", "${join("a\n")}", "100%{x}", "$${y}", "\u00e9\x41\101\t",]
  enable_tag_override = true
  "meta" {
    "Mixed_Case-key" = "kept"
    version = "1"
  }
  weights { passing = 3 }
  tagged_addresses "lan" { address = "127.0.0.2" port = 1 }
  check = {
    id = "named"
    ttl = "1h"
    status = "passing"
    notes = <<-END
      two
        lines
      END
  }
  checks = [
    {
      http = "http://127.0.0.1:1/health", method = "POST", interval = "1h", timeout = "2s"
      header { X_Odd-name = ["a", "b"] }
      body = <<END
  {"a": 1}
END
      tls_skip_verify = true
      failures_before_critical = 2
    },
    { args = ["/bin/true", "-x"], interval = "1h", DeregisterCriticalServiceAfter = "90m" },
  ]
  /* The usual way
     to ask for a sidecar. */
  connect { sidecar_service { proxy {
    config { bind_address = "127.0.0.1", Envoy_Odd.key = 1.5, nested { snake_key = [1, 2] } }
    upstreams { destination_name = "db" local_bind_port = 9191 }
    upstreams {
      destination_name = "cache"
      local_bind_port = 9192
      config = { connect_timeout_ms = 100 }
      mesh_gateway { mode = "local" }
    }
    expose { paths = [{ path = "/metrics", local_path_port = 1, listener_port = 2, protocol = "http" }] }
  } } }
}

services {
  name = "edge"
  kind = "mesh-gateway"
  port = 8443
}
services {
  name = "native"
  connect = { native = true }
  checks { grpc = "127.0.0.1:1/x", grpc_use_tls = true, interval = "1h" }
}

check { id = "beside", name = "Beside", service_id = "native", tcp = "127.0.0.1:1", interval = "1h" }
checks = [{ name = "Of the node", ttl = "1h", status = "passing" }]
