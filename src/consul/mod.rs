//! A thin client for Consul's ACL, agent and catalog APIs. Every difference between versions ends here, as a typed
//! [`Error`].

mod acl;
mod addresses;
pub mod agent;
mod basic_auth;
mod catalog;
mod client;
mod endpoint;
mod error;
mod inventory;
mod links;
mod list;
mod names;
mod rights;
mod sidecar;
mod token;
mod verdicts;

pub use basic_auth::BasicAuth;
pub use client::{Calls, Client};
pub use endpoint::Endpoint;
pub use error::Error;
pub use inventory::WholeToken;
pub use links::{LinkNames, Linked, Links};
pub use rights::Right;
pub use sidecar::sidecar_name;
pub use token::{ANONYMOUS_ACCESSOR, ListOf, NewToken, Token};
pub use verdicts::Reference;
