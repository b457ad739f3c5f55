//! Tests against a real Consul server and a separate client agent.

mod files;
mod lifecycle;
pub mod rig;
