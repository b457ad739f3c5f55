//! Tests against a real Consul server and a separate client agent.

mod checks;
mod files;
pub mod rig;
