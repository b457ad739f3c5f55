//! The typed API client that the node commands and the admin commands share.
//!
//! A call is one round: it goes to each broker in turn until one gives a final answer. That is safe for writes too, as
//! asking twice is asking once. Waiting and asking again is left to the caller.

mod connection;
mod error;
mod round;
mod routes;

pub use connection::Connection;
pub use error::Error;
pub use round::{Calls, Client};
