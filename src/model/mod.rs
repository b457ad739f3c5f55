//! Validated types with no I/O. A value that exists here is safe to put in a URL, a header or a log line.

mod backoff;
mod keyring;
mod mark;
mod name;
mod scope;
mod secret;
mod span;
mod state;
mod task;

pub use backoff::backoff;
pub use keyring::{Key, KeyId, Keyring, Salt};
pub use mark::{Mark, RESERVED_META_PREFIX};
pub use name::*;
pub use scope::{DEFAULT_CLUSTER, Scope, default_cluster};
pub use secret::{Digest, Secret, random_bytes, random_hex};
pub use span::{Lease, Span};
pub use state::{AllocationState, EndReason, TokenState};
pub use task::{KIND_PREFIXES, Kind, Login, Task, TaskShape};

/// Why a text is not a valid value. It states the rule and never repeats the text, which may be a misplaced secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub &'static str);

/// Makes foreign text safe for a log line or a terminal: at most `limit` characters, none of them a control.
pub fn printable(text: &str, limit: usize) -> String {
    let is_bidi_control = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.trim().chars().take(limit).map(|c| if c.is_control() || is_bidi_control(c) { ' ' } else { c }).collect()
}

/// Serde through `Display` and `FromStr`, so that a value is validated wherever it comes from.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
use serde_as_text;

/// Property tests run from a fixed seed, so that a failure repeats.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(8650);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

#[cfg(test)]
mod tests {
    #[test]
    fn printable_text_cannot_steer_a_terminal() {
        assert_eq!(super::printable(" a\x1b[2J\nb\u{202e}cdef ", 9), "a [2J b c");
    }
}
