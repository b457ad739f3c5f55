//! Tests of the relay before a scripted agent, for what a real one cannot be made to do. The rest are in `tests/mesh`.

mod scripted;
mod task;
