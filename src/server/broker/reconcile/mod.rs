//! Reconciling: comparing the tokens in Consul with the record.
//!
//! A *run* compares one whole cluster. One replica at a time makes it, every `reconcile_interval`, or when an
//! administrator asks. Only tokens that have this deployment's mark in their description are ever looked at.

mod findings;
mod run;
mod schedule;

pub use findings::{Finding, Reconciled, Sample};
