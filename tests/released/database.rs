//! The release's database opens whole, and today's server carries on from every state in it.

use crate::{fixture::Put, restored::Restored, support::*};

/// Today's answer may have more fields than the released one, and nothing else may differ.
fn assert_keeps(today: &Value, released: &Value, place: &str) {
    match (today, released) {
        (Value::Object(today), Value::Object(released)) => {
            for (name, released) in released {
                let today = today.get(name).unwrap_or_else(|| panic!("{place}.{name} is gone"));
                // Today's server tries those deletions again, and words their failure in its own way.
                if name != "last_error" {
                    assert_keeps(today, released, &format!("{place}.{name}"));
                }
            }
        }
        (Value::Array(today), Value::Array(released)) => {
            assert_eq!(today.len(), released.len(), "the length of {place}");
            for (index, (today, released)) in today.iter().zip(released).enumerate() {
                assert_keeps(today, released, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(today, released, "{place}"),
    }
}

impl Restored {
    async fn repeat(&self, id: &str) -> Reply {
        let Put { caller, body, lease_key, brought_lease_key, .. } = &self.stored.puts[id];
        let request = self.broker.put(&format!("/v1/allocations/{id}")).json(body);
        match caller.as_ref().map(|caller| self.stored.callers[caller]["SecretID"].as_str().unwrap()) {
            Some(token) if *brought_lease_key => request.token(token).lease_key(lease_key),
            Some(token) => request.token(token),
            None => request.lease_key(lease_key),
        }
        .await
    }
}

#[tokio::test]
async fn every_list_and_count_is_as_the_release_answered_it() {
    let Restored { stack, broker, stored, .. } = &Restored::start().await;

    for (path, released) in &stored.lists {
        assert!(!released.is_empty(), "the fixture has nothing for {path}");
        assert_keeps(&broker.list(path, &stack.admin).await.into(), &released.clone().into(), path);
    }
    assert_keeps(&stack.status(broker).await, &stored.status, "/v1/status");
}

#[tokio::test]
async fn the_same_secrets_and_lease_keys_are_derived() {
    let restored = Restored::start().await;
    let Restored { stack, broker, stored, .. } = &restored;
    // A secret that cannot be derived is read back from Consul. So only a token that Consul lacks proves the derivation.
    stack.consul.delete_token(restored.allocation("pending").await.accessor()).await;

    for (id, put) in stored.puts.iter().filter(|(id, _)| !["missing", "grant-deleted"].contains(&id.as_str())) {
        let again = restored.repeat(id).await.expect(if id == "pending" { 201 } else { 200 });
        let secrets: Vec<_> = again["tokens"].as_array().unwrap().iter().map(|token| &token["secret_id"]).collect();
        assert_eq!(json!(secrets), json!(put.secrets), "{id}");
        assert!(stack.consul.is_valid(again.secret()).await, "{id}");
        if put.caller.is_some() && !put.brought_lease_key {
            assert_eq!(again.lease_key(), put.lease_key, "{id}");
        }
    }
    for (id, put) in &stored.puts {
        broker.renew(id, &put.lease_key).await.expect(200);
    }
}

#[tokio::test]
async fn grants_and_ended_allocations_mean_what_they_meant() {
    let restored = Restored::start().await;
    let Restored { stack, broker, stored, .. } = &restored;

    let new = broker.allocate("new", &stack.node, &stored.puts["leased"].body).await.expect(201);
    assert_eq!(new["tokens"][0]["grant"], "web");
    broker.allocate("newer", &stack.node, &stored.puts["grant-deleted"].body).await.problem(403, "permission_denied");
    for reason in ["released", "revoked", "expired"] {
        let again = broker.allocate(reason, &stack.node, &stored.puts["leased"].body).await;
        assert_eq!(again.problem(410, "allocation_ended")["end_reason"], reason);
    }
    let replacement = restored.repeat("missing").await.expect(200);
    assert!(stack.consul.is_valid(replacement.secret()).await);
    let by_deleted_grant = broker.post("/v1/revocations").token(&stack.admin).json(json!({"grant": "deleted"})).await;
    assert_eq!(by_deleted_grant.expect(200)["allocations"], 1);
}

#[tokio::test]
async fn every_token_is_recognized_in_consul_and_can_be_ended() {
    let mut restored = Restored::start().await;
    restored.deletes_blocked = None;
    let Restored { stack, broker, stored, .. } = &restored;
    let reconcile = async || broker.post("/v1/reconcile").token(&stack.admin).json(json!({})).await.expect(200);

    eventually("the release's revocations are finished", async || stack.status(broker).await["backlog"]["tokens"] == 0)
        .await;
    let left = stack.consul.issued_tokens().await.len() as u64;
    assert_eq!(left, stored.consul_tokens.len() as u64 - stored.status["tokens"]["revoking"].as_u64().unwrap());
    // Each of the two clusters lists every token, as both are the same Consul.
    let found =
        json!({"checked": 2 * left, "orphans": 0, "resurrected": 0, "missing": stored.status["tokens"]["missing"]});
    assert_keeps(&reconcile().await.json, &found, "/v1/reconcile");

    broker.post("/v1/acl/logout").token(&stored.login_route_secret).await.expect(200);
    stack.consul.wait_until_gone(&stored.login_route_secret).await;
    broker.delete("/v1/allocations/by-operator").token(&stack.operator).await.expect(202);
    for allocation in &stored.lists["/v1/allocations"] {
        let path = format!("/v1/allocations/{}", allocation["id"].as_str().unwrap());
        broker.delete(&path).token(&stack.admin).await.expect(202);
    }
    // Only a reconcile pass can find the login whose answer never came.
    eventually("Consul is clean", async || reconcile().await["checked"] == 0).await;
}
