//! A caller's side of one allocation.

use std::{
    ops::Deref,
    time::{Duration, Instant},
};

use crate::support::{AUTH_METHOD, Http, Reply, Request, Value, json};

const PATIENCE: Duration = Duration::from_secs(90);

/// It brings its own lease key, so that a lost reply loses nothing.
#[derive(Debug, Clone)]
pub struct Workload {
    pub id: String,
    pub lease_key: String,
    credential: Option<String>,
    body: Value,
}

impl Workload {
    pub fn new(id: impl ToString, credential: Option<&str>) -> Self {
        let (lease_key, credential) = (uuid::Uuid::new_v4().to_string(), credential.map(str::to_owned));
        Self { id: id.to_string(), lease_key, credential, body: json!({"tasks": []}) }
    }

    /// Another of the same shape.
    pub fn named(&self, id: impl ToString) -> Self {
        Self { body: self.body.clone(), ..Self::new(id, self.credential.as_deref()) }
    }

    /// Adds tasks that get an SI token for `web`.
    pub fn with_tasks(self, count: usize) -> Self {
        (0..count).fold(self, |workload, _| workload.with_task(json!({"kind": "connect-native:web"})))
    }

    pub fn with_login(self, jwt: &str) -> Self {
        self.with_task(json!({"login": {"auth_method": AUTH_METHOD, "jwt": jwt}}))
    }

    /// Tasks are named `task0`, `task1` and so on.
    pub fn with_task(mut self, mut task: Value) -> Self {
        let tasks = self.body["tasks"].as_array_mut().unwrap();
        task["name"] = format!("task{}", tasks.len()).into();
        tasks.push(task);
        self
    }

    pub fn on_node(mut self, node: &str) -> Self {
        self.body["node"] = node.into();
        self
    }

    pub fn leased(mut self, lease: Duration) -> Self {
        self.body["lease"] = format!("{}s", lease.as_secs()).into();
        self
    }

    pub fn put(&self, broker: &Http) -> Request {
        let request = broker.put(&self.path()).lease_key(&self.lease_key).json(&self.body);
        self.credential.iter().fold(request, |request, credential| request.token(credential))
    }

    pub fn read(&self, broker: &Http) -> Request {
        broker.get(&self.path()).lease_key(&self.lease_key)
    }

    pub fn renew(&self, broker: &Http) -> Request {
        broker.post(&format!("{}/renew", self.path())).lease_key(&self.lease_key)
    }

    pub fn release(&self, broker: &Http) -> Request {
        broker.delete(&self.path()).lease_key(&self.lease_key)
    }

    pub fn release_after(&self, broker: &Http, delay: Duration) -> Request {
        broker.delete(&format!("{}?after={}s", self.path(), delay.as_secs())).lease_key(&self.lease_key)
    }

    /// One PUT, which must succeed.
    pub async fn issue(self, broker: &Http) -> Held {
        let reply = self.put(broker).await;
        self.holding(&reply)
    }

    /// PUTs until a broker gives the tokens.
    pub async fn obtain(self, brokers: &[Http]) -> Held {
        let reply = insist(brokers, |broker| self.put(broker)).await;
        self.holding(&reply)
    }

    /// Releases it, if any broker ever knew it.
    pub async fn give_back(&self, brokers: &[Http]) {
        let reply = insist(brokers, |broker| self.release(broker)).await;
        assert!(matches!(reply.status, 202 | 404), "{reply:?}");
    }

    #[track_caller]
    pub fn holding(self, reply: &Reply) -> Held {
        let tokens = tokens_in(reply);
        assert_eq!(tokens.len(), self.body["tasks"].as_array().unwrap().len(), "all tokens or none: {reply:?}");
        Held { workload: self, tokens }
    }

    fn path(&self) -> String {
        format!("/v1/allocations/{}", self.id)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Token {
    pub accessor: String,
    pub secret: String,
}

#[track_caller]
pub fn tokens_in(reply: &Reply) -> Vec<Token> {
    assert!(matches!(reply.status, 200 | 201), "{reply:?}");
    let text = |token: &Value, field| token[field].as_str().unwrap_or_else(|| panic!("no {field}: {reply:?}")).into();
    let tokens = reply["tokens"].as_array().unwrap().iter();
    tokens.map(|token| Token { accessor: text(token, "accessor_id"), secret: text(token, "secret_id") }).collect()
}

/// A workload that was handed its tokens.
#[derive(Debug, Clone)]
pub struct Held {
    pub workload: Workload,
    pub tokens: Vec<Token>,
}

impl Held {
    pub fn accessor(&self) -> &str {
        &self.tokens[0].accessor
    }

    pub fn secret(&self) -> &str {
        &self.tokens[0].secret
    }

    /// Asking again gives the very same tokens.
    pub async fn assert_repeatable(&self, brokers: &[Http]) {
        let again = insist(brokers, |broker| self.put(broker)).await.expect(200);
        assert_eq!(tokens_in(&again), self.tokens, "a repeat of {} gave other tokens", self.id);
    }
}

impl Deref for Held {
    type Target = Workload;

    fn deref(&self) -> &Workload {
        &self.workload
    }
}

pub fn only(broker: &Http) -> &[Http] {
    std::slice::from_ref(broker)
}

/// The reply, unless there was none or it says to try again.
pub async fn attempt(request: Request) -> Option<Reply> {
    let reply = request.try_send().await.ok()?;
    assert!(reply.status < 500 || reply.status == 503, "{reply:?}");
    (reply["retryable"] != true).then_some(reply)
}

/// Tries the brokers in turn until one gives a final answer.
pub async fn insist(brokers: &[Http], request: impl Fn(&Http) -> Request) -> Reply {
    let deadline = Instant::now() + PATIENCE;
    for broker in brokers.iter().cycle().take_while(|_| Instant::now() < deadline) {
        if let Some(reply) = attempt(request(broker)).await {
            return reply;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("no final answer within {PATIENCE:?}; now: {:?}", request(&brokers[0]).try_send().await);
}
