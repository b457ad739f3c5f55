//! Relaying the agent's gRPC port, from which Envoy gets its configuration. The command speaks HTTP/2 without TLS.
//!
//! A stream carries its token only at its start. So a switch ends every open stream with `UNAVAILABLE`, on which a gRPC
//! client opens a new one.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use hyper::{
    HeaderMap, Request, Response, StatusCode,
    body::{Frame, Incoming},
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http2,
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::sync::watch;

use super::{
    credentials::{TOKEN_HEADER, Tokens},
    listener::{Admission, Listener, Stream},
    reply::{Body, BoxError, streamed, whole},
    upstream::Upstream,
};

/// Envoy needs one connection with one stream. All streams share one connection to the agent.
const MAX_CONNECTIONS: usize = 16;
const MAX_STREAMS_PER_CONNECTION: u32 = 64;
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// What is held of one stream, in each direction, while its reader is slow.
const BUFFER_BYTES: u32 = 64 << 10;

const PERMISSION_DENIED: u16 = 7;
const UNAVAILABLE: u16 = 14;
const SWITCHED: &str = "the token has changed; open the stream again";

pub struct GrpcRelay {
    pub upstream: Upstream,
    pub tokens: Tokens,
}

impl GrpcRelay {
    pub async fn serve(self: Arc<Self>, listener: Listener) {
        listener.serve(MAX_CONNECTIONS, b"", |stream, admission| self.clone().converse(stream, admission)).await;
    }

    async fn converse(self: Arc<Self>, stream: Box<dyn Stream>, admission: Admission) {
        let service = service_fn(move |request| {
            let answer = self.clone().answer(request, admission.clone());
            async move { Ok::<_, Infallible>(answer.await) }
        });
        let mut options = http2::Builder::new(TokioExecutor::new());
        options.max_concurrent_streams(MAX_STREAMS_PER_CONNECTION).max_header_list_size(MAX_HEADER_BYTES);
        options.initial_stream_window_size(BUFFER_BYTES).max_send_buf_size(BUFFER_BYTES as usize);
        options.auto_date_header(false);
        // A connection that breaks is the command's to notice.
        options.serve_connection(TokioIo::new(stream), service).await.ok();
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>, admission: Admission) -> Response<Body> {
        let (head, body) = request.into_parts();
        // Here Consul looks for a token in one place only.
        if !head.headers.contains_key(TOKEN_HEADER) || !self.tokens.admit("", &head.headers) {
            let reason = "Permission denied: send the token that is in CONSUL_HTTP_TOKEN as x-consul-token";
            return ended_at_once(StatusCode::FORBIDDEN, PERMISSION_DENIED, reason);
        }
        admission.grant();
        let (token, switches) = self.tokens.current();
        // A reset, so that the agent lets go of the stream even if the command never closes its half.
        let body = UntilSwitch::new(body, switches.clone(), || Err(SWITCHED.into()));
        let answer = tokio::select! {
            biased;
            () = next_switch(switches.clone()) => Err(SWITCHED.to_owned()),
            answer = self.upstream.send(&head, "", token, streamed(body)) => answer,
        };
        let trailers = || Ok(Frame::trailers(status(UNAVAILABLE, SWITCHED)));
        match answer {
            Ok(response) => response.map(|body| streamed(UntilSwitch::new(body, switches, trailers))),
            Err(cause) => ended_at_once(StatusCode::OK, UNAVAILABLE, &cause),
        }
    }
}

/// Also resolves when the relay stops.
async fn next_switch(mut switches: watch::Receiver<HeaderValue>) {
    switches.changed().await.ok();
}

fn ended_at_once(http_status: StatusCode, code: u16, reason: &str) -> Response<Body> {
    let mut response = Response::new(whole(""));
    *response.status_mut() = http_status;
    *response.headers_mut() = status(code, reason);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

fn status(code: u16, reason: &str) -> HeaderMap {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let mut headers = HeaderMap::new();
    headers.insert("grpc-status", code.into());
    if let Ok(message) = format!("sibroker relay: {}", utf8_percent_encode(reason, ESCAPED)).try_into() {
        headers.insert("grpc-message", message);
    }
    headers
}

type NextFrame = Result<Frame<Bytes>, BoxError>;

/// One direction of a stream, trailers included, which a switch ends with `last_frame`.
struct UntilSwitch {
    body: Incoming,
    /// `None` once it has ended the stream.
    switch: Option<BoxFuture<'static, ()>>,
    last_frame: fn() -> NextFrame,
}

impl UntilSwitch {
    fn new(body: Incoming, switches: watch::Receiver<HeaderValue>, last_frame: fn() -> NextFrame) -> Self {
        Self { body, switch: Some(next_switch(switches).boxed()), last_frame }
    }
}

impl hyper::body::Body for UntilSwitch {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<NextFrame>> {
        let Some(switch) = &mut self.switch else { return Poll::Ready(None) };
        if switch.poll_unpin(context).is_ready() {
            self.switch = None;
            return Poll::Ready(Some((self.last_frame)()));
        }
        Pin::new(&mut self.body).poll_frame(context).map_err(Into::into)
    }

    /// gRPC sends an early error as headers that end the stream, and a client accepts it in no other form.
    fn is_end_stream(&self) -> bool {
        self.switch.is_none() || self.body.is_end_stream()
    }
}
