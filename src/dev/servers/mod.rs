//! A private Postgres and a real Consul on loopback, which end and leave nothing behind when dropped.
//!
//! The tests and the benchmark include this folder by `#[path]`, so it must import nothing from `crate::`.

#![allow(dead_code, unused_imports, reason = "each of those who include this folder uses a part of it")]

mod consul;
pub mod policy;
mod port;
mod postgres;
mod process;
mod scratch;

pub use consul::{Consul, ConsulOptions, ConsulRole, ConsulToken};
pub use port::Port;
pub use postgres::{DataFolder, Postgres, PostgresOptions};
pub use process::{Process, find_program, output_of};
pub use scratch::Scratch;

/// For plain HTTP on loopback: no proxy from the environment, and no time spent on the system's certificates.
pub fn http_client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(std::time::Duration::from_secs(30))
}
