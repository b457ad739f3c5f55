//! Today's server on the database that the release left, beside a Consul that holds the same tokens as it did then.
//!
//! Every time in the fixture is moved forward by its age, so it is always a moment old. Its leases have not run out,
//! and nothing in it is past `pending_timeout` or `retention`.

use time::{Duration, OffsetDateTime, format_description::well_known::Rfc3339};

use crate::{
    fixture::{self, Stored, block_deletes, server_setup},
    support::{proxy::Rule, *},
};

pub struct Restored {
    pub stack: Stack,
    pub broker: Broker,
    pub stored: Stored,
    /// While this is there, the server can delete nothing, so the record stays as it was dumped.
    pub deletes_blocked: Option<Rule>,
    _proxy: ConsulProxy,
}

impl Restored {
    pub async fn start() -> Self {
        let read = |name| std::fs::read_to_string(fixture::path(name)).unwrap();
        let mut stored: Stored = serde_json::from_str(&read("stored.json")).unwrap();
        let mut stack = Stack::start().await;
        stack.node = restore_caller(&stack.consul, &stored, "node", &policy::node("web-01")).await;
        stack.operator = restore_caller(&stack.consul, &stored, "operator", &policy::operator("web")).await;
        for token in &stored.consul_tokens {
            stack.consul.token_from(token.clone()).await;
        }

        let age = Duration::seconds((OffsetDateTime::now_utc() - stored.recorded_at).whole_seconds());
        stack.postgres.restore(&read("stored.sql"));
        move_columns(&stack.postgres, age).await;
        stored.lists.values_mut().flatten().for_each(|item| move_times(item, age));

        let proxy = ConsulProxy::start(stack.consul.url());
        let deletes_blocked = Some(block_deletes(&proxy));
        let broker = server_setup(&stack, &proxy, &stored.key_file).start().await;
        Self { stack, broker, stored, deletes_blocked, _proxy: proxy }
    }

    pub async fn allocation(&self, id: &str) -> Reply {
        self.broker.get(&format!("/v1/allocations/{id}")).token(&self.stack.admin).await.expect(200)
    }
}

/// An operator owns its allocations by its token's accessor, so that must be the same. Returns the secret.
async fn restore_caller(consul: &Consul, stored: &Stored, name: &str, rules: &str) -> String {
    consul.create_policy(name, rules).await;
    let mut token = stored.callers[name].clone();
    token["Policies"] = json!([{"Name": name}]);
    consul.token_from(token).await.secret
}

async fn move_columns(postgres: &Postgres, by: Duration) {
    let updates = format!(
        "SELECT format('UPDATE %I SET %2$I = %2$I + interval ''{} s'';', table_name, column_name)
         FROM information_schema.columns WHERE table_schema = 'public' AND data_type = 'timestamp with time zone'",
        by.whole_seconds()
    );
    postgres.execute(&postgres.texts(&updates).await.concat()).await;
}

fn move_times(value: &mut Value, by: Duration) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| move_times(item, by)),
        Value::Object(fields) => fields.values_mut().for_each(|field| move_times(field, by)),
        Value::String(text) => {
            if let Ok(time) = OffsetDateTime::parse(text, &Rfc3339) {
                *text = (time + by).format(&Rfc3339).unwrap();
            }
        }
        _ => {}
    }
}
