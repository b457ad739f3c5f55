//! The form in which a surface is compared and stored.

/// In a fixture, one to a line.
pub type Facts = std::collections::BTreeSet<String>;
