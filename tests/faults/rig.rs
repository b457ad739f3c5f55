//! A stack whose brokers reach both servers through fault proxies, and the checks that the tests share.

use std::{collections::BTreeSet, ops::Deref, str::FromStr, time::Duration};

use futures::{StreamExt, future::join_all, stream};

use crate::{
    support::{
        Broker, BrokerSetup, Http, Issuer, Reply, Stack, eventually, json,
        proxy::{ConsulProxy, Fault, Rule, When},
        proxy_postgres::PostgresProxy,
        throughout,
    },
    workload::{Held, Workload, insist, only},
};

/// The shortest lease that the broker gives.
pub const LEASE: Duration = Duration::from_secs(5);
/// Outlasts any test, so it needs no renewal.
const LONG_LEASE: Duration = Duration::from_secs(24 * 3600);

/// A machine with a Consul token of its own. Its workloads need the grant from [`Stack::grant_web`].
pub struct Node {
    name: String,
    token: String,
}

impl Node {
    /// The recommended set-up: one task, with the node's token, a grant and a lease.
    pub fn workload(&self, id: impl ToString) -> Workload {
        Workload::new(id, Some(&self.token)).with_tasks(1).on_node(&self.name).leased(LONG_LEASE)
    }
}

pub struct Rig {
    pub stack: Stack,
    pub proxy: ConsulProxy,
    pub database: PostgresProxy,
    pub issuer: Issuer,
    database_url: String,
}

impl Rig {
    pub async fn start() -> Self {
        Self::on(Stack::start().await).await
    }

    pub async fn with_broker() -> (Self, Broker) {
        let rig = Self::start().await;
        let broker = rig.setup().start().await;
        // In place of the first pass, which would otherwise come at some moment in the test.
        rig.reconcile(&broker).await;
        (rig, broker)
    }

    pub async fn on(stack: Stack) -> Self {
        let (database, database_url) = PostgresProxy::before(&stack.postgres.url());
        let (proxy, issuer) = (ConsulProxy::start(stack.consul.url()), Issuer::trusted_by(&stack.consul).await);
        Self { stack, proxy, database, issuer, database_url }
    }

    /// Reconcile runs only on request, so that it cannot cover for the cure under test.
    pub fn setup(&self) -> BrokerSetup {
        (self.stack.setup().consul_at(self.proxy.url()).set("database_url", &self.database_url))
            .set("auth_methods", crate::support::AUTH_METHOD)
            .set("caller_rate_limit", "0")
            .set("reconcile_interval", "1h")
    }

    /// One task, with a token for `web` by the operator's right.
    pub fn workload(&self, id: impl ToString) -> Workload {
        Workload::new(id, Some(&self.operator)).with_tasks(1)
    }

    /// One task, which logs in as `web`.
    pub fn login_workload(&self, id: impl ToString) -> Workload {
        Workload::new(id, None).with_login(&self.issuer.service_jwt("web"))
    }

    /// The node `web-<number>`.
    pub async fn node(&self, number: usize) -> Node {
        let name = format!("web-{number}");
        Node { token: self.consul.node_token(&name).await, name }
    }

    pub async fn nodes(&self, count: usize) -> Vec<Node> {
        join_all((0..count).map(|number| self.node(number))).await
    }

    /// A leased workload that is an owner of its own: it has its own node, `web-<number>`.
    pub async fn node_workload(&self, number: usize) -> Workload {
        let node = self.node(number).await;
        node.workload(&node.name).leased(LEASE)
    }

    pub async fn issue_many(&self, broker: &Http, prefix: &str, count: usize) -> Vec<Held> {
        let issue = |number| self.workload(format!("{prefix}-{number}")).issue(broker);
        stream::iter(0..count).map(issue).buffered(8).collect().await
    }

    /// Keeps the broker from deleting anything, so that revocations queue up.
    pub fn block_deletes(&self) -> Rule {
        self.proxy.on(When::delete(), Fault::answer(500, "No cluster leader"))
    }

    pub async fn reconcile(&self, broker: &Http) -> Reply {
        let pass = |broker: &Http| broker.post("/v1/reconcile").token(&self.admin).json(json!({}));
        insist(only(broker), pass).await.expect(200)
    }

    /// How many tokens the broker has on record in this state.
    pub async fn on_record(&self, broker: &Broker, state: &str) -> u64 {
        self.status(broker).await["tokens"][state].as_u64().unwrap()
    }

    /// Every one of these secrets is accepted by Consul.
    pub async fn assert_working<'a>(&self, held: impl IntoIterator<Item = &'a Held>) {
        for held in held {
            for token in &held.tokens {
                let found = self.consul.token_self(&token.secret).await;
                let found = found.unwrap_or_else(|| panic!("a token of {} was wrongly revoked", held.id));
                assert_eq!(found["AccessorID"], token.accessor, "of {}", held.id);
            }
        }
    }

    /// Waits until Consul holds these tokens and no other of any broker's.
    pub async fn settles_on<'a>(&self, held: impl IntoIterator<Item = &'a Held> + Clone) {
        let expected = accessors(held.clone());
        let nothing_else = async || self.consul.issued_accessors().await.is_subset(&expected);
        eventually("Consul holds no token that nobody should have", nothing_else).await;
        self.assert_working(held).await;
    }

    /// Consul keeps these tokens for this long.
    pub async fn keeps<'a>(&self, held: impl IntoIterator<Item = &'a Held>, length: Duration) {
        let expected = accessors(held);
        let all_there = async || self.consul.issued_accessors().await.is_superset(&expected);
        throughout(length, "no live token is revoked", all_there).await;
    }

    /// The usual ending: Consul holds exactly these tokens, and none once they are released.
    pub async fn releases_cleanly(&self, broker: &Http, held: &[Held]) {
        self.settles_on(held).await;
        release_all(broker, held).await;
        self.consul.wait_until_clean().await;
    }
}

impl Deref for Rig {
    type Target = Stack;

    fn deref(&self) -> &Stack {
        &self.stack
    }
}

pub fn accessors<'a>(held: impl IntoIterator<Item = &'a Held>) -> BTreeSet<String> {
    held.into_iter().flat_map(|held| &held.tokens).map(|token| token.accessor.clone()).collect()
}

pub async fn release_all(broker: &Http, held: &[Held]) {
    stream::iter(held).for_each_concurrent(8, async |held| drop(held.release(broker).await.expect(202))).await;
}

/// Renews these leases for ever, as live holders do: a failure only means trying again.
pub async fn keep_renewing(broker: &Http, held: &[Held]) {
    loop {
        stream::iter(held).for_each_concurrent(8, async |held| drop(held.renew(broker).try_send().await)).await;
        tokio::time::sleep(LEASE / 10).await;
    }
}

/// Waits until a background loop has made a whole pass that began after now.
pub async fn whole_pass(broker: &Broker, name: &str) {
    let last = async || broker.metric("sibroker_loop_last_success_timestamp_seconds", &[("loop", name)]).await;
    for _ in 0..2 {
        let before = last().await;
        eventually(&format!("the {name} loop passes"), async || last().await > before).await;
    }
}

pub async fn metric_becomes(broker: &Broker, name: &str, value: f64) {
    eventually(&format!("{name} is {value}"), async || broker.metric(name, &[]).await == value).await;
}

/// Runs `work`, with `background` going on for as long as that takes.
pub async fn beside<T>(background: impl Future<Output = ()>, work: impl Future<Output = T>) -> T {
    tokio::select! {
        () = Box::pin(background) => panic!("the background work ended first"),
        result = Box::pin(work) => result,
    }
}

/// A size or seed that `scripts/soak` sets.
pub fn from_env<T: FromStr>(variable: &str, default: T) -> T {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{variable} is not a number"));
    std::env::var(variable).map_or(default, parse)
}
