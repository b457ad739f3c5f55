//! Paging, pipes and terminals. A proxy before a real broker shortens its pages or changes its words.

use std::process::Stdio;

use crate::{command::*, support::*};

const LISTS: [&str; 4] = ["allocation list", "token list", "grant list", "audit"];

/// An administrator who gets one item on each page.
fn through_short_pages(fleet: &Fleet) -> (ConsulProxy, User) {
    let proxy = ConsulProxy::start(&fleet.broker.url);
    let shorten = Fault::edit_request(|request| {
        let pairs = request.query.split('&').map(|pair| if pair.starts_with("limit=") { "limit=1" } else { pair });
        request.query = pairs.collect::<Vec<_>>().join("&");
    });
    proxy.on(When::any(), shorten).keep();
    let admin = User::new(&proxy.url(), &fleet.stack.admin);
    (proxy, admin)
}

#[tokio::test]
async fn lists_follow_their_pages() {
    let fleet = Fleet::start().await;
    for name in ["a", "b"] {
        fleet.user(&fleet.stack.operator).run(&format!("grant put {name} --service web --node n")).await.exits(0);
    }
    let (proxy, paged) = through_short_pages(&fleet);
    for list in LISTS {
        let whole = fleet.admin.json(list).await;
        let items = whole.as_array().unwrap();
        proxy.forget_requests();
        assert_eq!(paged.json(list).await, whole);
        assert!(items.len() >= 3 && proxy.requests(When::any()).len() >= items.len(), "{list}");
        assert_eq!(paged.run(list).await.exits(0).stdout.lines().count(), 1 + items.len(), "{list}");
        for user in [&paged, &fleet.admin] {
            assert_eq!(user.json(&format!("{list} --limit 2")).await, json!(items[..2]));
        }
    }
}

#[tokio::test]
async fn a_list_that_breaks_off_does_not_pass_for_whole() {
    let fleet = Fleet::start().await;
    let (proxy, paged) = through_short_pages(&fleet);
    let later_pages = || When::any().and(|request| request.parameter("after").is_some());
    let outage = proxy.on(later_pages(), Fault::Down);
    let partial = paged.run("token list --json").await.exits(75).prints("accessor_id");
    assert!(serde_json::from_str::<Value>(&partial.stdout).is_err());
    drop(outage);

    let _cursor_lost = proxy.on(later_pages(), Fault::edit_request(|request| request.query = "limit=1".into()));
    paged.run("token list").await.exits(1).says("same page twice");
    for name in ["a", "b"] {
        fleet.user(&fleet.stack.operator).run(&format!("grant put {name} --service web --node n")).await.exits(0);
    }
    // `apply --prune` would delete whatever an export left out.
    assert_eq!(paged.run("grant export").await.exits(75).says("same page twice").stdout, "");
}

#[tokio::test]
async fn a_closed_pipe_changes_no_outcome() {
    let fleet = Fleet::start().await;
    let (proxy, admin) = through_short_pages(&fleet);
    let into_closed_pipe = async |line| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        run_with(admin.command(line), Stdio::null(), writer.into()).await
    };
    into_closed_pipe("token list").await.exits(0);
    assert_eq!(proxy.requests(When::any()).len(), 1, "it went on paging for nobody");
    for line in ["status", "audit --json", "allocation get one", "reconcile", "completions bash", "man", "--help"] {
        assert_eq!(into_closed_pipe(line).await.exits(0).stderr, "");
    }
    into_closed_pipe("check web").await.exits(77);
    into_closed_pipe("revoke --service api --yes --wait").await.exits(0);
    assert!(!fleet.stack.consul.is_valid(fleet.issued[2].secret()).await);
}

#[tokio::test]
async fn the_servers_text_cannot_steer_a_terminal() {
    const HOSTILE: &str = "a\x1b[2J\u{9b}\u{202e}\r\nforged";
    fn poison(value: &mut Value) {
        const FREE_TEXT: [&str; 7] = ["version", "host", "health", "error", "owner", "actor", "detail"];
        match value {
            Value::Array(items) => items.iter_mut().for_each(poison),
            Value::Object(fields) => {
                for (name, field) in fields {
                    if FREE_TEXT.contains(&name.as_str()) { *field = HOSTILE.into() } else { poison(field) }
                }
            }
            _ => {}
        }
    }
    let fleet = Fleet::start().await;
    let proxy = ConsulProxy::start(&fleet.broker.url);
    let edit = Fault::edit_answer(|_, answer| {
        let mut body = serde_json::from_str(&answer.body).unwrap();
        poison(&mut body);
        answer.body = body.to_string();
    });
    let _rule = proxy.on(When::any(), edit);
    let admin = User::new(&proxy.url(), &fleet.stack.admin);
    for line in ["status", "audit", "allocation get one", "status --json", "audit --json"] {
        let shown = admin.run(line).await.exits(0).prints("forged");
        shown.hides("\x1b").hides("\u{9b}").hides("\u{202e}").hides("\r").hides("\nforged");
    }
    assert_eq!(admin.json("status").await["version"], HOSTILE);
}
