//! Where the fixtures are, and the shape of `stored.json`.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::support::{AUTH_METHOD, BrokerSetup, ConsulProxy, Fault, Stack, Value, When, proxy::Rule};

pub fn path(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/released/fixtures", name].iter().collect()
}

/// What stood beside the database in `stored.sql` when it was dumped.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stored {
    #[serde(with = "time::serde::rfc3339")]
    pub recorded_at: OffsetDateTime,
    pub key_file: String,
    /// The tokens of the callers `node` and `operator`, as the bodies that make them in Consul.
    pub callers: BTreeMap<String, Value>,
    /// The same for each issued token that Consul held.
    pub consul_tokens: Vec<Value>,
    /// The last PUT of each allocation that still had a holder, by the allocation's ID.
    pub puts: BTreeMap<String, Put>,
    /// The token that Consul's own login route gave, and that was not logged out.
    pub login_route_secret: String,
    /// The items of each list, as the release answered them.
    pub lists: BTreeMap<String, Vec<Value>>,
    /// The parts of `/v1/status` that come from the database.
    pub status: Value,
    pub instances: BTreeMap<String, InstanceFiles>,
}

#[derive(Serialize, Deserialize)]
pub struct Put {
    /// One of [`Stored::callers`], or none for a login.
    pub caller: Option<String>,
    pub body: Value,
    pub lease_key: String,
    /// False if the broker derived the lease key.
    pub brought_lease_key: bool,
    /// One for each task.
    pub secrets: Vec<String>,
}

/// What the node commands left on a node's disk.
#[derive(Serialize, Deserialize)]
pub struct InstanceFiles {
    pub secrets_dir: String,
    pub state_file_name: String,
    pub state_file: String,
    pub si_token: Option<String>,
}

/// The settings of the server that made the fixture, and of the one that opens it. `east` is the same Consul again.
pub fn server_setup(stack: &Stack, proxy: &ConsulProxy, key_file: &str) -> BrokerSetup {
    let east = format!("[clusters.east]\naddress = {:?}\ntoken = {:?}", proxy.url(), stack.broker_token);
    stack.setup().consul_at(proxy.url()).file("keys", key_file).set("auth_methods", AUTH_METHOD).config(&east)
}

/// Keeps tokens in `revoking`.
pub fn block_deletes(proxy: &ConsulProxy) -> Rule {
    proxy.on(When::delete(), Fault::answer(500, "No cluster leader"))
}
