//! A token broker for Consul. The product is the `sibroker` binary and its HTTP API; this crate has no other surface.

#![warn(clippy::unwrap_used)]

mod agent;
mod api;
mod broker;
mod cli;
mod client;
mod consul;
mod dev;
mod exit;
mod files;
mod jobs;
mod metrics;
mod model;
mod server;
mod settings;
mod store;
mod tls;
mod wire;

/// Runs the command line of this process.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
