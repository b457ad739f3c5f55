//! The HTTP client that talks to the sandbox's servers.

/// For plain HTTP on loopback: no proxy from the environment, and no time spent on the system's certificates.
pub fn http_client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(std::time::Duration::from_secs(30))
}
