//! The released commands for operators and administrators, against today's server.

use crate::{
    fleet::{Fleet, on_node},
    support::{sandbox::output_of, *},
};

#[tokio::test]
async fn every_released_command_understands_todays_server() {
    let Fleet { stack, new, .. } = &Fleet::start().await;
    let released = |token: &str, line: &str| -> Value {
        let mut command = Build::Released.command();
        command.args(line.split(' ')).arg("--json").env("SIBROKER_ADDR", &new.url).env("SIBROKER_TOKEN", token);
        serde_json::from_str(&output_of(&mut command).expect(line)).expect(line)
    };
    let (operator, admin) = (|line| released(&stack.operator, line), |line| released(&stack.admin, line));

    assert_eq!(operator("check web")["allowed"], true);
    assert_eq!(operator("grant put exact --service web --node web-01")["name"], "exact");
    assert_eq!(operator("grant get exact")["node"], "web-01");
    assert_eq!(admin("grant list --service web")[1]["name"], "web");

    let kept = new.allocate("kept", &stack.node, &on_node("1h")).await.expect(201);
    let ended = stack.issue(new, "released").await;
    new.release("released", ended.lease_key()).await.expect(202);
    assert_eq!(admin("allocation list")[1]["end_reason"], "released");
    assert_eq!(admin("allocation get kept")["owner"], "node:web-01");
    assert_eq!(admin("token list --state active")[0]["accessor_id"], kept.accessor());
    assert_eq!(admin("audit --allocation kept")[0]["action"], "token.issued");
    assert_eq!(admin("reconcile")["orphans"], 0);
    assert_eq!(admin("status")["clusters"][0]["health"], "up");

    assert_eq!(admin("revoke --node web-01 --dry-run")["tokens"], 1);
    assert_eq!(admin("revoke --node web-01 --yes --wait")["tokens"], 1);
    assert!(!stack.consul.is_valid(kept.secret()).await);
    new.allocate("granted", &stack.node, &on_node("1h")).await.expect(201);
    assert_eq!(operator("grant delete exact --revoke")["tokens"], 1);
    stack.consul.wait_until_clean().await;
}
