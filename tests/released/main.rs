//! Today's build keeps the two promises made to users of the release:
//!
//! - A program written against the release keeps working (`contract`, `errors`).
//! - What the release stored opens whole (`database`, `node_state`).
//!
//! The files in `fixtures` were made by the released binary, with `scripts/record-release`. When a test here fails,
//! mend the product and leave the fixture as it is. Every secret in them is from a Consul that no longer exists.

#[path = "../support/mod.rs"]
mod support;

mod fixture;
mod restored;
mod surface;

mod contract;
mod database;
mod errors;
mod node_state;
