//! Finding the stand-in in a request, and putting the current token in its place.

use anyhow::{Context, Result};
use hyper::{
    HeaderMap,
    header::{AUTHORIZATION, HeaderValue},
};
use tokio::sync::watch;

use crate::model::{Secret, random_bytes};

pub const TOKEN_HEADER: &str = "x-consul-token";

/// Shaped as a UUID, as some programs check that a token is one.
pub fn new_stand_in() -> Secret {
    Secret::new(uuid::Builder::from_random_bytes(random_bytes()).into_uuid().to_string())
}

/// The stand-in, and the current token.
#[derive(Clone)]
pub struct Tokens {
    pub stand_in: Secret,
    pub current: watch::Receiver<HeaderValue>,
}

impl Tokens {
    /// The current token, and a receiver that reports the next switch.
    pub fn current(&self) -> (HeaderValue, watch::Receiver<HeaderValue>) {
        let mut switches = self.current.clone();
        let token = switches.borrow_and_update().clone();
        (token, switches)
    }

    /// Whether the token that Consul would take from this request is the stand-in. Consul takes the first that is not
    /// empty of `?token=`, `X-Consul-Token` and `Authorization: Bearer`.
    pub fn admit(&self, query: &str, headers: &HeaderMap) -> bool {
        let header = |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        let bearer = header(AUTHORIZATION.as_str()).and_then(|value| {
            let (scheme, rest) = value.split_once(' ')?;
            rest.split_whitespace().next().filter(|_| scheme.eq_ignore_ascii_case("bearer")).map(String::from)
        });
        let mut candidates = [parameter(query, "token"), header(TOKEN_HEADER), bearer].into_iter().flatten();
        candidates.find(|token| !token.is_empty()).is_some_and(|token| Secret::new(token) == self.stand_in)
    }
}

/// An empty token is refused, as the agent would use its default token in its place.
pub fn token_header(token: &Secret) -> Result<HeaderValue> {
    let header = HeaderValue::from_str(token.expose()).ok().filter(|_| token.is_header_safe());
    let mut header = header.context("the token is empty, or cannot be sent in a header")?;
    header.set_sensitive(true);
    Ok(header)
}

/// The first value of a query parameter.
pub fn parameter(query: &str, name: &str) -> Option<String> {
    pairs(query).find(|(_, key, _)| key == name).map(|(_, _, value)| value)
}

/// The query without one parameter, and otherwise byte for byte.
pub fn without_parameter(query: &str, name: &str) -> String {
    let kept: String = pairs(query).filter(|(_, key, _)| key != name).map(|(raw, ..)| raw).collect();
    kept.trim_end_matches('&').to_owned()
}

/// Each pair as it was written, its key, and its value. Older Consul releases also split a query at `;`.
fn pairs(query: &str) -> impl Iterator<Item = (&str, String, String)> {
    query.split_inclusive(['&', ';']).map(|raw| {
        let pair = form_urlencoded::parse(raw.trim_end_matches(';').as_bytes()).into_owned().next();
        let (key, value) = pair.unwrap_or_default();
        (raw, key, value)
    })
}
