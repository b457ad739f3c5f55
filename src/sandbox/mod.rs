//! A private Postgres and a real Consul on loopback, which end and leave nothing behind when dropped.
//! `sibroker dev`, the tests and the benchmarks all run on them.

mod consul;
mod http;
pub mod policy;
mod port;
mod postgres;
mod process;
mod scratch;

pub use consul::{Consul, ConsulOptions, ConsulRole, ConsulToken, Ports};
pub use http::http_client;
pub use port::Port;
pub use postgres::{DataFolder, Postgres, PostgresOptions};
pub use process::{Process, find_program, output_of};
pub use scratch::Scratch;
