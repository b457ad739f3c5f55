//! A word in a reply, such as a token's state, that a newer broker may have added since this client was built.
//!
//! A client that could not parse such a reply would take it for no answer at all. The first release did that, so a
//! broker must never send it a new word: the enums stay closed, and only parsing can make an [`UnknownWord`].

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize};

use crate::model::printable;

const MAX_SHOWN_CHARS: usize = 64;

/// In JSON, it is the word alone.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum MaybeKnown<T> {
    Known(T),
    Unknown(UnknownWord),
}

/// Serialized as it came, and displayed in a form that is safe for a terminal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct UnknownWord(String);

impl<T: Copy> MaybeKnown<T> {
    pub fn known(&self) -> Option<T> {
        match self {
            Self::Known(value) => Some(*value),
            Self::Unknown(_) => None,
        }
    }
}

impl<T> From<T> for MaybeKnown<T> {
    fn from(value: T) -> Self {
        Self::Known(value)
    }
}

impl<'de, T: FromStr> Deserialize<'de> for MaybeKnown<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let word = String::deserialize(deserializer)?;
        Ok(word.parse().map_or_else(|_| Self::Unknown(UnknownWord(word)), Self::Known))
    }
}

impl<T: fmt::Display> fmt::Display for MaybeKnown<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(value) => value.fmt(f),
            Self::Unknown(word) => word.fmt(f),
        }
    }
}

impl fmt::Display for UnknownWord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&printable(&self.0, MAX_SHOWN_CHARS))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::model::TokenState;

    #[test]
    fn a_new_word_is_kept_as_it_came_and_shown_harmlessly() {
        let json = r#"{"active":1,"a\u001b[2J":2}"#;
        let counts: BTreeMap<MaybeKnown<TokenState>, u64> = serde_json::from_str(json).unwrap();
        assert_eq!(counts.keys().map(MaybeKnown::known).collect::<Vec<_>>(), [Some(TokenState::Active), None]);
        assert_eq!(counts.keys().map(ToString::to_string).collect::<Vec<_>>(), ["active", "a [2J"]);
        assert_eq!(serde_json::to_string(&counts).unwrap(), json);
    }
}
