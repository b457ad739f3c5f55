//! Tests of the relay, before a real client agent, and before a scripted one for what a real one cannot be made to do.

mod agent;
mod mesh;
mod scripted;
mod task;
