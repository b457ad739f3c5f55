//! A token broker for Consul. The product is the `sibroker` binary and its HTTP API; this crate has no other surface.

#![warn(clippy::unwrap_used)]

mod agent;
mod cli;
mod client;
mod consul;
mod files;
mod model;
mod tls;
mod wire;

/// Runs the command line of this process.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
