//! Namespaces and partitions. Consul Enterprise is not at hand, so these look at the requests, and a proxy takes the
//! scope out of them before they reach the community server.

use crate::{common::*, login::Logins};

fn scope() -> Value {
    json!({"namespace": "shop", "partition": "retail"})
}

/// In the namespace `closed`, nobody has any right.
fn pass_for_enterprise(proxy: &ConsulProxy) {
    let strip = |request: &mut proxy::Request| {
        let is_scope = |pair: &&str| pair.starts_with("ns=") || pair.starts_with("partition=");
        request.query = request.query.split('&').filter(|pair| !is_scope(pair)).collect::<Vec<_>>().join("&");
        let mut body = request.json();
        let objects: Vec<_> = match &mut body {
            Value::Array(items) => items.iter_mut().filter_map(Value::as_object_mut).collect(),
            Value::Object(object) => vec![object],
            _ => return,
        };
        for object in objects {
            object.remove("Partition");
            if object.remove("Namespace").is_some_and(|namespace| namespace == "closed") {
                *object = json!({"Resource": "operator", "Access": "write"}).as_object().unwrap().clone();
            }
        }
        request.body = body.to_string();
    };
    proxy.on(When::any(), Fault::edit_request(strip)).keep();
}

#[track_caller]
fn assert_all_in_scope(requests: &[proxy::Request]) {
    assert!(!requests.is_empty());
    for request in requests {
        let scope = [request.parameter("ns"), request.parameter("partition")].map(Option::unwrap_or_default);
        assert_eq!(scope, ["shop", "retail"], "{} {}?{}", request.method, request.path, request.query);
    }
}

#[tokio::test]
async fn the_scope_is_kept_with_a_token_and_sent_on_every_call_about_it() {
    let Logins { mut broker, proxy, issuer, stack } = Logins::start().await;
    pass_for_enterprise(&proxy);
    let tasks = [task("created", "web"), login_task("logged-in", &issuer.service_jwt("web"))];
    let body = json!({"tasks": tasks.map(|task| with(task, scope()))});

    let issued = broker.allocate("a", &stack.operator, &body).await.expect(201);
    assert_eq!(
        [column(issued.tokens(), "namespace"), column(issued.tokens(), "partition")],
        [["shop"; 2], ["retail"; 2]]
    );
    broker.allocate("a", &stack.operator, &body).lease_key(issued.lease_key()).await.expect(200);
    let question = &proxy.requests(When::authorize().token(&stack.operator))[0].json()[0];
    assert_eq!([&question["Segment"], &question["Namespace"], &question["Partition"]], ["web", "shop", "retail"]);

    broker.restart().await;
    let findings = broker.post("/v1/reconcile").token(&stack.admin).await.expect(200);
    assert_eq!(findings["missing"], 0);
    let lists_it = When::list().and(|list| list.parameter("partition").as_deref() == Some("retail"));
    assert_all_in_scope(&proxy.requests(lists_it));
    broker.release("a", issued.lease_key()).await.expect(202);
    for accessor in column(issued.tokens(), "accessor_id") {
        stack.wait_until_revoked(&broker, accessor).await;
    }

    for calls in [When::create(), When::login(), When::read(), When::delete()] {
        assert_all_in_scope(&proxy.requests(calls));
    }
}

#[tokio::test]
async fn the_login_route_takes_its_scope_from_the_query() {
    let Logins { broker, proxy, issuer, stack } = &Logins::start().await;
    pass_for_enterprise(proxy);
    let body = json!({"AuthMethod": AUTH_METHOD, "BearerToken": issuer.service_jwt("web")});

    let token = broker.post("/v1/acl/login?ns=shop&partition=retail").json(body).await.expect(200);
    broker.post("/v1/acl/logout?ns=shop&partition=retail").token(token.string("/SecretID")).await.expect(200);

    stack.consul.wait_until_clean().await;
    assert_all_in_scope(&[proxy.requests(When::login()), proxy.requests(When::delete())].concat());
}

#[tokio::test]
async fn rights_and_grants_hold_in_exactly_their_scope() {
    let Logins { broker, proxy, stack, .. } = &Logins::start().await;
    pass_for_enterprise(proxy);
    let (closed, terms) = (json!({"namespace": "closed"}), json!({"service": "web", "node": "web-01"}));
    stack.issue(broker, "a-verdict-to-cache").await;
    for request in [
        broker.allocate("a", &stack.operator, &web_with(closed.clone())),
        broker.grant("g", &stack.operator, with(terms.clone(), closed.clone())),
        broker.grant("g", &stack.admin, with(with(terms.clone(), closed), json!({"global": true}))),
    ] {
        request.await.problem(403, "permission_denied").naming("closed");
    }

    let scopes = [json!({}), scope(), json!({"namespace": "shop"}), json!({"partition": "retail"})];
    for (index, granted) in scopes.iter().enumerate() {
        broker.grant("g", &stack.operator, with(terms.clone(), granted.clone())).await.expect(201);
        for asked in &scopes {
            let body = with(web_with(asked.clone()), json!({"node": "web-01"}));
            broker.allocate(&index.to_string(), &stack.node, &body).await.expect(if asked == granted {
                201
            } else {
                403
            });
            let rewrite = broker.grant("g", &stack.operator, with(terms.clone(), asked.clone()));
            rewrite.await.expect(if asked == granted { 200 } else { 409 });
        }
        broker.delete("/v1/grants/g").token(&stack.operator).await.expect(200);
    }
}

#[tokio::test]
async fn community_consul_is_sent_no_scope_unless_asked_and_asking_is_a_clear_error() {
    let Logins { broker, proxy, issuer, stack } = &Logins::start().await;
    let login = login_task("app", &issuer.service_jwt("web"));
    stack.grant_web(broker).await;
    stack.issue_use_and_release(broker, "a").await;
    broker.log_in("b", std::slice::from_ref(&login)).await.expect(201);
    broker.post("/v1/reconcile").token(&stack.admin).await.expect(200);
    for request in proxy.requests(When::any()) {
        let has_scope = ["ns", "partition"].iter().any(|name| request.parameter(name).is_some())
            || ["\"Namespace\"", "\"Partition\""].iter().any(|field| request.body.contains(field));
        assert!(!has_scope, "{} {}?{}", request.method, request.path, request.query);
    }

    for scope in [json!({"namespace": "shop"}), json!({"partition": "retail"})] {
        for request in [
            broker.allocate("c", &stack.operator, &web_with(scope.clone())),
            broker.log_in("c", &[with(login.clone(), scope.clone())]),
            broker.grant("g", &stack.operator, with(json!({"service": "web", "node": "n"}), scope.clone())),
            broker.post("/v1/policy/check").token(&stack.operator).json(with(json!({"service": "web"}), scope.clone())),
        ] {
            request.await.problem(422, "consul_rejected").naming("Enterprise");
        }
    }
    assert_eq!(stack.list(broker, "/v1/tokens").await.len(), 2);
}
