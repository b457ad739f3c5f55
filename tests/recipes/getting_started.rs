//! Getting started, from the first grant on. `tests/ops` has the server's own files.

use std::{cell::Cell, time::Duration};

use crate::{node::Node, page::GETTING_STARTED as PAGE, support::*};

#[tokio::test]
async fn two_services_talk_through_their_sidecars_while_their_tokens_rotate() {
    let mut node = Node::start().await;
    let second_service = "8. Add a second service, and call it";
    let rules = policy::operator("web") + PAGE.blocks(second_service, "hcl")[0];
    node.shell = vec![("OPERATOR_TOKEN", node.stack.consul.token(&rules).await)];

    for step in ["4. Grant the service to its nodes", "5. Run the service", "7. Give the service a sidecar"] {
        node.follow(PAGE, step).await;
    }
    assert_eq!(node.follow(PAGE, second_service).await, "hello from api\n");
    node.wait_for_health("connect/web", true).await;

    let (old_tokens, commands) = (node.stack.consul.issued_accessors().await, node.commands());
    assert_eq!(old_tokens.len(), 4);
    assert!(commands.len() >= 4, "{commands:?}");
    let (upstream, has_rotated) = (format!("http://{}/", node.ports["9191"].address()), Cell::new(false));
    let traffic = async {
        // Python's server closes each connection, so every call is authorized anew.
        let client = sandbox::http_client().build().unwrap();
        loop {
            let is_last = has_rotated.get();
            assert_eq!(client.get(&upstream).send().await.unwrap().text().await.unwrap(), "hello from api\n");
            if is_last {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let rotation = async {
        node.follow(PAGE, "9. Rotate the tokens").await;
        eventually("four new tokens are all that is left", async || {
            let tokens = node.stack.consul.issued_accessors().await;
            tokens.len() == 4 && tokens.is_disjoint(&old_tokens)
        })
        .await;
        has_rotated.set(true);
    };
    tokio::join!(traffic, rotation);

    assert_eq!(node.commands(), commands, "a process was restarted");
    node.stop_all().await;
}

/// The first release's template knew only `COMMAND`, `RUN_AS` and `NODE`. Other variables are the service's own.
#[tokio::test]
async fn an_environment_file_of_the_first_release_still_runs_its_service() {
    let mut node = Node::for_recipes().await;
    node.run(
        "sibroker grant put web --service web --node web-01
        printf '%s\n' 'COMMAND=/usr/local/bin/web --port 8080' SERVICE=shop FLAGS=-v > /etc/sibroker/services/web.env
        systemctl enable --now sibroker-run@web",
    )
    .await;

    let web = node.task("web").await;
    let token = node.stack.consul.token_self(&web.0["CONSUL_HTTP_TOKEN"]).await.expect("a real token");
    assert_eq!(token["ServiceIdentities"][0]["ServiceName"], "web");
    assert_eq!([&web.0["SERVICE"], &web.0["FLAGS"]], ["shop", "-v"]);
    assert!(web.0["CONSUL_HTTP_TOKEN_FILE"].ends_with("/run/sibroker/web/si_token"));
    node.stop_all().await;
}
