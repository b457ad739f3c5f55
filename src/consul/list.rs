//! Answers that can be of any size. Consul does not page its token list, which from 1.10.1 holds every secret, nor a
//! node's services. So they are parsed as they arrive, and neither kept nor quoted.

use std::{fmt, io};

use futures::TryStreamExt;
use serde::de::{Deserializer, SeqAccess, Visitor};
use tokio::io::DuplexStream;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{Error, Token};

type Parser = serde_json::Deserializer<serde_json::de::IoRead<io::BufReader<SyncIoBridge<DuplexStream>>>>;

pub async fn read<T: Send + 'static>(
    response: reqwest::Response,
    keep: impl FnMut(Token) -> Option<T> + Send + 'static,
) -> Result<Vec<T>, Error> {
    let kept = parse_as_it_arrives(response, |json| json.deserialize_seq(Keep(keep))).await;
    kept.ok_or_else(|| Error::Unexpected("the token list broke off, or is not a list of tokens".into()))
}

/// `None` if the answer broke off, or is not what `parse` expects.
pub async fn parse_as_it_arrives<T: Send + 'static>(
    response: reqwest::Response,
    parse: impl FnOnce(&mut Parser) -> serde_json::Result<T> + Send + 'static,
) -> Option<T> {
    // The bytes cross a pipe so that dropping this future ends the parsing thread, however the connection hangs.
    let (mut sender, receiver) = tokio::io::duplex(256 << 10);
    let receiver = io::BufReader::with_capacity(64 << 10, SyncIoBridge::new(receiver));
    let parser = tokio::task::spawn_blocking(move || {
        let mut json = serde_json::Deserializer::from_reader(receiver);
        parse(&mut json).and_then(|kept| json.end().map(|()| kept))
    });
    let mut body = StreamReader::new(response.bytes_stream().map_err(io::Error::other));
    let copied = tokio::io::copy_buf(&mut body, &mut sender).await;
    drop(sender);
    match (copied, parser.await) {
        (Ok(_), Ok(Ok(kept))) => Some(kept),
        _ => None,
    }
}

struct Keep<F>(F);

impl<'de, T, F: FnMut(Token) -> Option<T>> Visitor<'de> for Keep<F> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of tokens")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut tokens: A) -> Result<Vec<T>, A::Error> {
        let mut kept = Vec::new();
        while let Some(token) = tokens.next_element()? {
            kept.extend((self.0)(token));
        }
        Ok(kept)
    }
}
