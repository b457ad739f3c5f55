use std::{fmt, ops::Index};

use futures::future::BoxFuture;
use reqwest::{Method, header::HeaderMap};
use serde_json::Value;

use super::sandbox::http_client;

/// A client for one server: `http.put("/v1/...").token(secret).json(body).await.expect(201)`.
#[derive(Clone)]
pub struct Http {
    pub url: String,
    client: reqwest::Client,
}

impl Http {
    pub fn new(url: impl Into<String>) -> Self {
        Self::with_client(url, http_client().build().unwrap())
    }

    pub fn with_client(url: impl Into<String>, client: reqwest::Client) -> Self {
        Self { url: url.into(), client }
    }

    pub fn request(&self, method: Method, path: &str) -> Request {
        Request(self.client.request(method, format!("{}{path}", self.url)))
    }

    pub fn get(&self, path: &str) -> Request {
        self.request(Method::GET, path)
    }

    pub fn put(&self, path: &str) -> Request {
        self.request(Method::PUT, path)
    }

    pub fn post(&self, path: &str) -> Request {
        self.request(Method::POST, path)
    }

    pub fn delete(&self, path: &str) -> Request {
        self.request(Method::DELETE, path)
    }

    /// Every item of a list route, over all its pages.
    pub async fn list(&self, path: &str, token: &str) -> Vec<Value> {
        let (mut items, mut after) = (Vec::new(), None::<String>);
        loop {
            let request = Request(self.get(path).token(token).0.query(&[("after", &after)]));
            let page = request.await.expect(200);
            items.extend(page["items"].as_array().unwrap().iter().cloned());
            let Some(next) = page["next"].as_str() else { return items };
            after = Some(next.to_owned());
        }
    }
}

/// Awaiting it sends it, and panics if no reply comes.
#[must_use]
pub struct Request(pub reqwest::RequestBuilder);

impl Request {
    pub fn header(self, name: &str, value: &str) -> Self {
        Self(self.0.header(name, value))
    }

    pub fn token(self, secret: &str) -> Self {
        self.header("X-Consul-Token", secret)
    }

    pub fn lease_key(self, key: &str) -> Self {
        self.header("X-Lease-Key", key)
    }

    pub fn json(self, body: impl serde::Serialize) -> Self {
        Self(self.0.json(&body))
    }

    pub fn body(self, body: impl Into<reqwest::Body>) -> Self {
        Self(self.0.body(body))
    }

    pub async fn try_send(self) -> reqwest::Result<Reply> {
        let response = self.0.send().await?;
        let (url, status, headers) = (response.url().clone(), response.status().as_u16(), response.headers().clone());
        let text = response.text().await?;
        Ok(Reply { url, status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text })
    }
}

impl IntoFuture for Request {
    type Output = Reply;
    type IntoFuture = BoxFuture<'static, Reply>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.try_send().await.expect("no reply") })
    }
}

/// Indexing it indexes its JSON.
#[derive(Clone)]
pub struct Reply {
    pub url: reqwest::Url,
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// `null` if the body is no JSON.
    pub json: Value,
}

impl Reply {
    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    /// Asserts that it is this problem, in the shape that every error has.
    #[track_caller]
    pub fn problem(self, status: u16, code: &str) -> Self {
        assert_eq!((self.status, self["code"].as_str()), (status, Some(code)), "{self:?}");
        assert_eq!(self.header("content-type"), Some("application/problem+json"), "{self:?}");
        assert_eq!(self.header("x-request-id"), Some(self.string("/request_id")), "{self:?}");
        assert!(!self.string("/detail").is_empty(), "{self:?}");
        let retryable = matches!(status, 429 | 500 | 503);
        assert_eq!(self["retryable"], retryable, "{self:?}");
        let retry_after = self.header("retry-after").and_then(|seconds| seconds.parse::<u32>().ok());
        assert_eq!(retry_after.is_some(), retryable, "Retry-After of {self:?}");
        self
    }

    /// Asserts that the problem's detail has these words.
    #[track_caller]
    pub fn naming(self, words: &str) -> Self {
        assert!(self.string("/detail").contains(words), "{words:?} is not named in {self:?}");
        self
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The string at a JSON pointer.
    #[track_caller]
    pub fn string(&self, pointer: &str) -> &str {
        let Some(Value::String(text)) = self.json.pointer(pointer) else { panic!("no string at {pointer}: {self:?}") };
        text
    }

    /// Of an allocation's first token.
    #[track_caller]
    pub fn secret(&self) -> &str {
        self.string("/tokens/0/secret_id")
    }

    /// Of an allocation's first token.
    #[track_caller]
    pub fn accessor(&self) -> &str {
        self.string("/tokens/0/accessor_id")
    }

    #[track_caller]
    pub fn lease_key(&self) -> &str {
        self.string("/lease_key")
    }
}

impl Index<&str> for Reply {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.json[field]
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} answered {}: {:.2000}", self.url.path(), self.status, self.text)
    }
}
