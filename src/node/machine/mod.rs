//! An instance's state machine: getting a token, keeping it alive, replacing it, and giving it back.
//!
//! | File | Has | Does I/O |
//! |---|---|---|
//! | `transitions` | the states, the events, and which state follows which | no |
//! | `answers` | what each answer of a broker means | no |
//! | `manager` | the data, and the work that each state stands for | yes |
//! | `brokers` | the calls to the brokers, with what is recorded before and after each | yes |
//! | `credentials` | what the node proves itself with | yes |

mod answers;
pub mod brokers;
mod credentials;
mod manager;
mod transitions;
#[cfg(test)]
mod transitions_tests;

pub use answers::Renewal;
pub use manager::TokenManager;
pub use transitions::unknown_ending;
