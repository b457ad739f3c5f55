//! Today's node commands carry on from the files that the released ones left.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use aws_lc_rs::digest::{SHA256, digest};

use crate::{
    restored::Restored,
    support::{
        Build::Current,
        instance::{Instance, WEB},
        *,
    },
};

/// How the release names a state file. The test needs the rule, as its secrets directory is not the recorded one.
fn state_file_name(secrets_dir: &Path) -> String {
    format!("{}.json", hex::encode(&digest(&SHA256, secrets_dir.to_str().unwrap().as_bytes()).as_ref()[..16]))
}

impl Restored {
    /// Puts a recorded instance's files in place. Returns it with the ID of its allocation.
    fn instance(&self, name: &str) -> (Instance, String) {
        let (files, instance) = (&self.stored.instances[name], Instance::new(&self.stack, &self.broker.url));
        assert_eq!(state_file_name(Path::new(&files.secrets_dir)), files.state_file_name);
        let secrets_dir = instance.secrets_dir();
        for (folder, mode) in [("state", 0o700), ("secrets", 0o750)] {
            fs::create_dir(instance.scratch.join(folder)).unwrap();
            fs::set_permissions(instance.scratch.join(folder), fs::Permissions::from_mode(mode)).unwrap();
        }
        let state = files.state_file.replace(&files.secrets_dir, secrets_dir.to_str().unwrap());
        instance.scratch.write(&format!("state/{}", state_file_name(&secrets_dir)), &state).unwrap();
        if let Some(token) = &files.si_token {
            instance.scratch.write("secrets/si_token", token).unwrap();
        }
        let state: Value = serde_json::from_str(&state).unwrap();
        (instance, state["claims"][0]["id"].as_str().unwrap().to_owned())
    }
}

#[tokio::test]
async fn a_token_in_use_is_renewed_kept_and_released() {
    let mut restored = Restored::start().await;
    restored.deletes_blocked = None;
    let login = format!("--jwt-file jwt --auth-method {AUTH_METHOD}");

    for (name, flags) in [("fetched", ""), ("login", &login)] {
        let (instance, id) = restored.instance(name);
        instance.scratch.write("jwt", "no.longer.valid").unwrap();
        let (token, before) = (instance.token(), restored.allocation(&id).await);

        instance.expect(0, Current, "renew").await;
        assert_ne!(restored.allocation(&id).await["expires_at"], before["expires_at"], "{name}");
        instance.expect(0, Current, &format!("fetch {WEB} {flags}")).await;
        assert_eq!(instance.token(), token, "{name}");
        instance.expect(0, Current, "release").await;

        assert_eq!(restored.allocation(&id).await["end_reason"], "released", "{name}");
        restored.stack.consul.wait_until_gone(&token).await;
        assert_eq!([instance.files("state"), instance.files("secrets")].concat(), [], "{name}");
    }
}

#[tokio::test]
async fn unfinished_work_is_finished_and_an_outage_is_outlasted() {
    let restored = Restored::start().await;

    let (releasing, id) = restored.instance("releasing");
    releasing.expect(0, Current, "release").await;
    assert_eq!(restored.allocation(&id).await["end_reason"], "released");

    let (unanswered, id) = restored.instance("unanswered");
    unanswered.expect(0, Current, &format!("fetch {WEB}")).await;
    assert_eq!(restored.allocation(&id).await["state"], "active");

    // With no broker, only the fingerprint in the state file says that the token on disk may be used.
    let ((mut fetched, _), closed_port) = (restored.instance("fetched"), Port::reserve().unwrap());
    let token = fetched.token();
    fetched.broker_url = format!("http://{}", closed_port.address());
    fetched.expect(0, Current, &format!("fetch {WEB} --timeout 5s")).await;
    assert_eq!(fetched.token(), token);
}
