//! `run`, `fetch`, `renew` and `release` as real processes, against a real broker, Consul and Postgres.

#[path = "../support/mod.rs"]
mod support;

mod environment;
mod files;
mod lifecycle;
mod login;
mod machine;
mod mesh;
mod outages;
mod preflight;
mod replacement;
mod supervision;
mod tls;
