//! An upgrade under way: the release and today's build side by side. `scripts/check-upgrade` runs it.
//!
//! To add a case, start a [`fleet::Fleet`], and use its `old` and `new` replicas or go through `both_ways`.

#[path = "../support/mod.rs"]
mod support;

mod fleet;

mod admin_commands;
mod node_commands;
mod replicas;
