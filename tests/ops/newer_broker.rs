//! The admin commands show states and end reasons that this version does not know. A proxy writes them into a real
//! broker's answers.

use crate::{command::*, support::*};

#[tokio::test]
async fn unknown_words_are_shown_as_they_came_but_cannot_steer_a_terminal() {
    let fleet = Fleet::start().await;
    fleet.admin.run("revoke --node web-02 --yes --wait").await.exits(0);
    let proxy = ConsulProxy::start(&fleet.broker.url);
    let rename = Fault::edit_answer(|_, answer| {
        answer.body = answer.body.replace("\"active\"", "\"novel\"").replace("\"revoked\"", r#""odd\u001b[2J""#);
    });
    proxy.on(When::any(), rename).keep();
    let admin = User::new(&proxy.url(), &fleet.stack.admin);

    admin.run("status").await.exits(0).prints("2 novel, 1 odd [2J").hides("\x1b");
    admin.run("allocation list").await.exits(0).prints("one novel").prints("two ended:odd [2J").hides("\x1b");
    admin.run("allocation get one").await.exits(0).prints("State novel").prints("novel web web-01");
    admin.run("revoke --node web-01 --dry-run").await.exits(0).prints("novel web web-01");
    assert_eq!(admin.json("status").await["tokens"]["novel"], 2);
    assert_eq!(admin.listed("token list --node web-02", "state").await, ["odd\x1b[2J"]);
}
