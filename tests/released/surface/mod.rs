//! A binary's public surface, read from the binary itself as facts. A fact is one line that a user's program may rely
//! on, such as `sibroker revoke --wait`. The same code reads the release, for the fixtures, and today's build.

mod api;
mod commands;
mod environment;
mod facts;
mod server;

pub use api::api;
pub use commands::commands;
pub use environment::environment;
pub use facts::Facts;
pub use server::{busy_server, metrics, settings};
