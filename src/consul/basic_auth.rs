//! The `user[:password]` for a proxy in front of Consul, which may quote it back in an error.

use std::collections::HashSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderValue, InvalidHeaderValue};

use crate::model::Secret;

/// A quotation may be cut short, or escaped in a way that we do not know. So any piece this long is hidden too.
const PIECE: usize = 8;

pub struct BasicAuth(pub Secret);

impl BasicAuth {
    /// The value of `Authorization`.
    pub fn header(&self) -> Result<HeaderValue, InvalidHeaderValue> {
        let mut header = HeaderValue::try_from(format!("Basic {}", self.encoded()))?;
        header.set_sensitive(true);
        Ok(header)
    }

    /// `text` with `***` wherever it had the password, in the clear or as the header has it.
    pub fn hide_in(&self, text: &str) -> String {
        let mut is_hidden = vec![false; text.len()];
        for spelling in self.spellings().iter().filter(|spelling| !spelling.is_empty()) {
            let length = spelling.len().min(PIECE);
            let pieces: HashSet<_> = spelling.as_bytes().windows(length).collect();
            for (start, _) in text.as_bytes().windows(length).enumerate().filter(|(_, piece)| pieces.contains(piece)) {
                is_hidden[start..start + length].fill(true);
            }
        }
        let mut shown = String::new();
        for (position, character) in text.char_indices() {
            if !is_hidden[position] {
                shown.push(character);
            } else if !shown.ends_with("***") {
                shown.push_str("***");
            }
        }
        shown
    }

    fn spellings(&self) -> Vec<String> {
        let (user, password) = self.user_and_password();
        // With no password, the user's name is all the proof there is.
        let clear = if password.is_empty() { user } else { password };
        let header = self.encoded().trim_end_matches('=').to_owned();
        let escaped = |text: String| {
            let in_url = utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string();
            let in_json = text.replace('\\', "\\\\").replace('"', "\\\"");
            let in_html = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
            [text, in_url, in_json, in_html]
        };
        [clear.to_owned(), header].into_iter().flat_map(escaped).collect()
    }

    fn encoded(&self) -> String {
        let (user, password) = self.user_and_password();
        BASE64_STANDARD.encode(format!("{user}:{password}"))
    }

    fn user_and_password(&self) -> (&str, &str) {
        self.0.expose().split_once(':').unwrap_or((self.0.expose(), ""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_password_is_hidden_however_it_is_quoted() {
        for (credentials, text, shown) in [
            ("ops:hunter2", "ops:hunter2 is wrong", "ops:*** is wrong"),
            ("ops:hunter2", "Authorization: Basic b3BzOmh1bnRlcjI=", "Authorization: Basic ***="),
            ("ops:hunter2", "Basic b3BzOmh1bnR...", "Basic ***..."),
            ("ops:a\"b&ä", r#"a\"b&ä a%22b%26%C3%A4 a&quot;b&amp;ä"#, "*** *** ***"),
            ("api-key", "no such key: api-key", "no such key: ***"),
            ("ops:hunter2", "No cluster leader", "No cluster leader"),
        ] {
            assert_eq!(BasicAuth(Secret::new(credentials)).hide_in(text), shown);
        }
    }
}
