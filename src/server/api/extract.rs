//! Reading a request. Each refusal names the field, and none repeats its value, which may be a misplaced secret.

use std::str::FromStr;

use axum::{
    body::{Body, HttpBody},
    extract::{FromRequest, FromRequestParts, RawPathParams, Request},
    http::{HeaderMap, header, request::Parts},
};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::problem::Refusal;
use crate::{
    model::{Invalid, Secret, printable},
    server::{
        auth::{Credentials, policy},
        error::Error,
        timing::BODY_TIMEOUT,
    },
    wire::{LEASE_KEY_HEADER, TOKEN_HEADER},
};

const MAX_BODY_BYTES: usize = 256 << 10;
/// A body past the limit is read and dropped up to here, as closing on a sender would cost it our answer.
const MAX_DISCARDED_BYTES: usize = 16 << 20;
/// Nearly every body is smaller than this. Only a few larger ones are read at a time, which bounds their memory.
const SMALL_BODY_BYTES: usize = 8 << 10;
static LARGE_BODIES: Semaphore = Semaphore::const_new(64);

impl<S: Sync> FromRequestParts<S> for Credentials {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Ok(Self { lease_key: header_secret(&parts.headers, LEASE_KEY_HEADER), token: consul_token(&parts.headers) })
    }
}

/// For a route that is of no use without a Consul token. A caller that has none is refused before its body is read.
pub struct WithToken(pub Credentials);

impl<S: Sync> FromRequestParts<S> for WithToken {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let credentials = Credentials::from_request_parts(parts, state).await?;
        policy::require_token(&credentials).map_err(Error::from)?;
        Ok(Self(credentials))
    }
}

fn consul_token(headers: &HeaderMap) -> Option<Secret> {
    header_secret(headers, TOKEN_HEADER).or_else(|| {
        let authorization = header_secret(headers, header::AUTHORIZATION.as_str())?;
        let (scheme, token) = authorization.expose().split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| Secret::new(token.trim()))
    })
}

/// A JWT without the byte order mark or the newline of the file that it came from. `None` if nothing else is left.
pub fn trimmed_jwt(jwt: &Secret) -> Option<Secret> {
    Some(jwt.expose().trim_start_matches('\u{feff}').trim()).filter(|jwt| !jwt.is_empty()).map(Secret::new)
}

/// A blank header is no header.
fn header_secret(headers: &HeaderMap, name: &str) -> Option<Secret> {
    let text = String::from_utf8_lossy(headers.get(name)?.as_bytes());
    Some(text.trim()).filter(|text| !text.is_empty()).map(Secret::new)
}

/// The one name in the route's path.
pub struct PathName<T>(pub T);

impl<S: Send + Sync, T: FromStr<Err = Invalid>> FromRequestParts<S> for PathName<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let field = if parts.uri.path().starts_with("/v1/grants") { "name" } else { "id" };
        let parameters = RawPathParams::from_request_parts(parts, state).await.ok();
        let text = parameters.as_ref().and_then(|parameters| parameters.iter().next()).map_or("", |(_, text)| text);
        text.parse().map(Self).map_err(|why| Refusal::invalid(field, why))
    }
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        if pairs.into_iter().any(|(name, _)| name == "token") {
            let why = "a token in the URL ends up in logs, and is not accepted; send it in X-Consul-Token";
            return Err(Error::Unauthenticated(why.into()).into());
        }
        serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))
            .map(Self)
            .map_err(|error| refusal("query", error))
    }
}

/// For a route that takes no query. Ignoring a misplaced `?dry_run=true` would do the very thing it meant to prevent.
pub type NoQuery = Query<NoParameters>;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoParameters {}

/// A JSON object, whatever the `Content-Type`. No body at all is the empty object.
pub struct Json<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        if request.headers().contains_key(header::EXPECT) && request.body().size_hint().lower() > MAX_BODY_BYTES as u64
        {
            return Err(Refusal::TooLarge);
        }
        parse_json(&read_body(request.into_body()).await?).map(Self)
    }
}

async fn read_body(mut body: Body) -> Result<Vec<u8>, Refusal> {
    let mut size = 0;
    let declared_too_large = body.size_hint().lower() > MAX_BODY_BYTES as u64;
    let read = async {
        let (mut bytes, mut large) = (Vec::new(), None);
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|_| Refusal::invalid("body", "it broke off"))?.into_data() else { continue };
            size += data.len();
            if size > MAX_DISCARDED_BYTES {
                break;
            } else if declared_too_large || size > MAX_BODY_BYTES {
                (bytes, large) = (Vec::new(), None);
                continue;
            } else if size > SMALL_BODY_BYTES && large.is_none() {
                large = LARGE_BODIES.acquire().await.ok();
            }
            bytes.extend_from_slice(&data);
        }
        Ok(bytes)
    };
    let outcome = tokio::time::timeout(if declared_too_large { BODY_TIMEOUT / 10 } else { BODY_TIMEOUT }, read).await;
    if declared_too_large || size > MAX_BODY_BYTES {
        return Err(Refusal::TooLarge);
    }
    outcome.unwrap_or_else(|_| Err(Error::Unavailable("the body did not arrive within 5 s; try again".into()).into()))
}

fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    let text = std::str::from_utf8(bytes).map_err(|_| Refusal::invalid("body", "must be JSON in UTF-8"))?;
    let text = match text.trim_start_matches('\u{feff}') {
        blank if blank.trim().is_empty() => "{}",
        // serde would also take an array for a struct.
        text if !text.trim_start().starts_with('{') => return Err(Refusal::invalid("body", "must be a JSON object")),
        text => text,
    };
    // Tracking the path costs time, so only a body that fails is read again for it.
    serde_json::from_str(text).map_err(|error| {
        match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text)) {
            Err(error) => refusal("body", error),
            Ok(_) => Refusal::invalid("body", error),
        }
    })
}

fn refusal<E: std::fmt::Display>(whole: &str, error: serde_path_to_error::Error<E>) -> Refusal {
    let mut why = error.inner().to_string();
    // serde quotes a string that it did not expect.
    for (quoting, plain) in [("invalid type: string", "invalid type: string"), ("unknown variant", "unknown value")] {
        if let Some((_, expected)) = why.strip_prefix(quoting).and_then(|rest| rest.rsplit_once(", expected")) {
            why = format!("{plain}, expected{expected}");
        }
    }
    let path = error.path().to_string();
    let field = if matches!(path.as_str(), "." | "?") { whole } else { &path };
    Refusal::invalid(&printable(field, 100), printable(&why, 300))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::AllocationRequest;

    fn refusal_of(body: &str) -> String {
        parse_json::<AllocationRequest>(body.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn a_refusal_names_the_field_and_not_its_value() {
        let refusal = refusal_of(r#"{"tasks": [{"name": "a", "login": "hunter2, expected hunter2"}]}"#);
        assert!(refusal.starts_with("tasks[0].login: invalid type: string, expected struct"), "{refusal}");
        assert!(!refusal.contains("hunter2"));
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn any_unknown_field_gets_a_short_printable_refusal(field in "x(?s:.){0,500}") {
            let refusal = refusal_of(&serde_json::json!({ field: 1 }).to_string());
            prop_assert!(refusal.contains("unknown field") && refusal.chars().count() < 410);
            prop_assert!(!refusal.contains(char::is_control));
        }
    }
}
