//! `run`, `fetch`, `renew` and `release` as real processes, against a real broker, Consul and Postgres.

#[path = "../support/mod.rs"]
mod support;

mod environment;
mod files;
mod hanging;
mod lifecycle;
mod login;
mod machine;
mod mesh;
mod newer_broker;
mod outages;
mod preflight;
mod replacement;
mod supervision;
mod tls;
