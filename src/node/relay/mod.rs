//! A relay between a command and the local Consul agent, which lets the command's token change while it runs.
//!
//! The command is given a *stand-in*: a random token that Consul does not know. The relay sends on each request that
//! bears the stand-in, with the *current token* in its place, and refuses all others. A *switch* replaces the current
//! token.
//!
//! The relay is no security boundary: the command can ask Consul for its own secret. It writes no log, and tells the
//! command of a failure in the reply.

mod credentials;
mod grpc;
mod http;
mod listener;
mod noting;
mod reply;
mod serve;
#[cfg(test)]
mod tests;
mod upstream;

pub use credentials::new_stand_in;
pub use listener::Listener;
pub use serve::Relay;
pub use upstream::grpc_endpoint;
