//! `sibroker revoke`, judged by what Consul holds.

use std::process::Command;

use crate::{command::*, support::*};

#[tokio::test]
#[ignore = "heavy: CI runs it, with scripts/test -- --ignored --skip slow_"]
async fn nothing_ends_without_a_yes() {
    let fleet = Fleet::start().await;
    let (admin, [one, two, three]) = (&fleet.admin, &fleet.issued);
    let shown = admin.run("revoke --service web --dry-run --yes").await.exits(0);
    shown.prints(one.accessor()).prints(two.accessor()).hides(three.accessor()).prints("would end 2 allocations");
    assert_eq!(admin.json("revoke --grant web --dry-run").await, json!({"allocations": 2, "tokens": 2}));
    for answer in ["n\n", "\n", "yep\n"] {
        admin.answering("revoke --node web-01", answer).await.exits(1).says(one.accessor()).says("nothing was revoked");
    }
    admin.run("revoke --node web-01").await.exits(1).says("--yes");
    admin.run("revoke --yes").await.exits(2).says("--node");
    admin.run("revoke --overdue --node web-01 --yes").await.exits(2);
    admin.run("revoke --node web-01 --service api").await.exits(0).prints("Ended 0 allocations");
    admin.run("revoke --overdue --yes").await.exits(0).prints("Ended 0 allocations");
    fleet.user(&fleet.stack.operator).run("revoke --service web --yes").await.exits(77);
    for typo in ["revoke --node web-1", "revoke --service wbe", "revoke --grant wbe", "rotate --node web-1"] {
        for flags in ["--yes --wait", "--dry-run", "--yes --json"] {
            let ran = admin.run(&format!("{typo} {flags}")).await.exits(0);
            ran.says("Nothing matched. Check the names").hides("clean").hides("All have rotated");
        }
    }
    assert_eq!(fleet.active().await, ["one", "three", "two"]);

    admin.answering("revoke --node web-01", "Y\n").await.exits(0).prints("Ended 1 allocation with 1 token.");
    let by_accessor = admin.json(&format!("revoke --accessor {} --yes --wait", three.accessor())).await;
    assert_eq!(by_accessor, json!({"allocations": 1, "tokens": 1}));
    assert_eq!(fleet.stack.consul.issued_accessors().await, [two.accessor().to_owned()].into());
}

#[tokio::test]
async fn a_yes_does_not_cover_more_than_was_shown() {
    let fleet = Fleet::start().await;
    let proxy = ConsulProxy::start(&fleet.broker.url);
    let admin = User::new(&proxy.url(), &fleet.stack.admin);
    let preview = proxy.on(When::route("GET", "/v1/tokens"), Fault::HoldAnswer);
    let one_more_starts = async {
        preview.hit(1).await;
        fleet.stack.issue(&fleet.broker, "four").await;
        preview.finish().await;
    };
    let (asked, ()) = tokio::join!(admin.answering("revoke --service web", "y\nn\n"), one_more_starts);
    asked.exits(1).says("would end 2 allocations").says("would end 3 allocations");
    assert_eq!(fleet.active().await, ["four", "one", "three", "two"]);
}

#[tokio::test]
async fn wait_draws_its_progress_until_consul_is_clean() {
    let fleet = Fleet::start().await;
    let stuck = fleet.proxy.on(When::delete().path(fleet.issued[0].accessor()), Fault::answer(500, "disk full"));
    let gave_up = fleet.admin.run("revoke --node web-01 --yes --wait --timeout 1s").await.exits(75);
    gave_up.prints("Ended 1 allocation").says("1 token left").hides("Deleting");

    // `script` gives it a terminal.
    let scratch = Scratch::new("terminal").unwrap();
    let line = format!("'{}' revoke --node web-01 --yes --wait", env!("CARGO_BIN_EXE_sibroker"));
    let mut command = Command::new("script");
    command.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
    command.env_clear().envs(fleet.admin.environment()).env("TERM", "xterm");
    let mut terminal = Process::spawn(&mut command, &scratch.join("screen"), Signal::KILL).unwrap();
    eventually("the bar is drawn", async || terminal.log().contains("0/1")).await;
    assert!(terminal.exit_status().is_none());

    drop(stuck);
    assert!(terminal.wait().await.unwrap().success(), "{}", terminal.log());
    assert!(terminal.log().contains("had not ended already") && terminal.log().contains("Consul is clean"));
    assert!(!fleet.stack.consul.is_valid(fleet.issued[0].secret()).await);
}
