//! An instance's services and checks at the local Consul agent.
//!
//! The agent reports each service and check to the catalog with the token that registered it. Once that token is
//! deleted, the catalog keeps whatever it last heard. So registrations must move to each new token before the old one
//! goes, and must be removed before the last one goes.
//!
//! - A *definition* says what to register. It comes from a `--register` file, or from a request through the relay.
//! - An *entry* is one service, sidecar or check.
//! - [`Ids`] name an instance's entries and hold no secret. They are saved before anything is registered, and are all
//!   that removal needs.

mod body;
mod definitions;
mod document;
mod error;
mod file;
mod hcl;
mod ids;
mod register;
mod registrations;
mod removal;
mod schema;
#[cfg(test)]
pub(super) mod tests;

pub use body::BadBody;
pub use definitions::Definitions;
pub use error::Error;
pub use ids::{Ids, is_service_or_sidecar};
pub use registrations::{Change, Outcome, Registrations};
