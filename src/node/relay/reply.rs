//! The body type that passes through the relay, and the replies that the relay makes itself.

use std::fmt::Display;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{
    Response, StatusCode,
    header::{CONTENT_TYPE, HeaderValue},
};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type Body = UnsyncBoxBody<Bytes, BoxError>;

pub fn streamed(body: impl hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Body {
    body.map_err(Into::into).boxed_unsync()
}

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    streamed(Full::new(bytes.into()))
}

/// Plain text, as Consul's own errors are, which says that it is not from Consul.
pub fn own_reply(status: StatusCode, reason: impl Display) -> Response<Body> {
    let mut response = Response::new(whole(format!("sibroker relay: {reason}")));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
