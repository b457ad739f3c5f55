//! What an instance remembers across a reboot. The JSON is a stored format: a change needs a new `version`.

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use uuid::Uuid;

use crate::model::{Name, Secret, TaskShape, random_hex};

const VERSION: u64 = 1;
/// No PUT is on its way for longer than this. A later time comes from a clock that has been set back since.
const MAX_UNSETTLED_SECONDS: i64 = 600;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct State {
    version: u64,
    /// For whoever reads the file, as its name is a digest.
    secrets_dir: String,
    /// Usually one. When the flags change, the old one stays until the new one has a token and a broker has been told.
    pub claims: Vec<Claim>,
}

/// An allocation that we have asked for, or are about to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Claim {
    pub id: Name,
    #[serde(serialize_with = "Secret::serialize_exposed")]
    pub lease_key: Secret,
    #[serde(flatten)]
    pub terms: Terms,
    /// Until this Unix time, a PUT that got no answer may still take effect.
    pub unsettled_until: Option<i64>,
    /// Set once its token has been written to the secrets directory.
    pub token: Option<Fingerprint>,
    pub release: Option<Release>,
}

/// What a repeat must match.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub node: Option<Name>,
    pub task: TaskShape,
}

/// Tells our token from anything else that turns up in its file, and is no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub accessor_id: Uuid,
    secret_sha256: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Release {
    /// No broker knows, so it can be cancelled.
    Intended,
    /// A broker may act on it at any time, so the token must not be used again.
    Sent,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("is damaged")]
    Damaged,
    #[error("has format {0}, which needs a newer sibroker")]
    Newer(u64),
}

impl State {
    pub fn empty(secrets_dir: String) -> Self {
        Self { version: VERSION, secrets_dir, claims: Vec::new() }
    }

    /// The parser's own message could quote the lease key.
    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        let json: serde_json::Value = serde_json::from_slice(bytes).map_err(|_| Unreadable::Damaged)?;
        match json["version"].as_u64() {
            Some(version) if version > VERSION => Err(Unreadable::Newer(version)),
            _ => serde_json::from_value(json).map_err(|_| Unreadable::Damaged),
        }
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self).map_err(|_| anyhow!("cannot encode the state"))? + "\n")
    }

    /// The claim whose token the workload has.
    pub fn in_use(&self) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.token.is_some() && claim.release.is_none())
    }

    /// The claim that is, or could again be, the one to ask for with these terms.
    pub fn open_for(&self, terms: &Terms) -> Option<&Claim> {
        self.claims.iter().rfind(|claim| claim.terms == *terms && claim.release != Some(Release::Sent))
    }
}

impl Claim {
    pub fn new(terms: Terms) -> Self {
        let id = Name::known(format!("{}.{}", terms.task.name, random_hex::<16>()));
        Self {
            id,
            lease_key: Secret::new(random_hex::<32>()),
            terms,
            unsettled_until: None,
            token: None,
            release: None,
        }
    }

    /// A broker carries on after its caller hangs up, and may not have recorded the allocation yet.
    pub fn may_yet_appear(&self) -> bool {
        self.unsettled_until.is_some_and(|then| {
            (0..=MAX_UNSETTLED_SECONDS).contains(&then.saturating_sub(OffsetDateTime::now_utc().unix_timestamp()))
        })
    }
}

impl Fingerprint {
    pub fn of(accessor_id: Uuid, secret: &Secret) -> Self {
        Self { accessor_id, secret_sha256: hex::encode(secret.digest().0) }
    }

    pub fn matches(&self, secret: &Secret) -> bool {
        *self == Self::of(self.accessor_id, secret)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"{
  "version": 1,
  "secrets_dir": "/run/web",
  "claims": [
    {
      "id": "web.000102030405060708090a0b0c0d0e0f",
      "lease_key": "hunter2",
      "node": "web-01",
      "task": {
        "name": "web",
        "cluster": "default",
        "kind": "connect-native:web"
      },
      "unsettled_until": null,
      "token": {
        "accessor_id": "6a1253d2-1785-24fd-91c2-f8e78c745511",
        "secret_sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
      },
      "release": "intended"
    },
    {
      "id": "login.101112131415161718191a1b1c1d1e1f",
      "lease_key": "hunter3",
      "node": null,
      "task": {
        "name": "login",
        "cluster": "east",
        "namespace": "n",
        "partition": "p",
        "auth_method": "workloads"
      },
      "unsettled_until": 1700000000,
      "token": null,
      "release": "sent"
    }
  ]
}
"#;

    #[test]
    fn the_stored_format_is_pinned() {
        let state = State::parse(VERSION_1.as_bytes()).unwrap();
        assert_eq!(state.to_json().unwrap(), VERSION_1);
        let token = state.claims[0].token.as_ref().unwrap();
        assert!(token.matches(&Secret::new("abc")) && !token.matches(&Secret::new("abd")));
        assert!(state.open_for(&state.claims[0].terms).is_some() && state.open_for(&state.claims[1].terms).is_none());
        assert!(!format!("{state:?}").contains("hunter"));
    }

    #[test]
    fn a_newer_format_is_not_taken_for_damage() {
        assert_eq!(State::parse(br#"{"version": 2}"#).unwrap_err(), Unreadable::Newer(2));
        for damaged in ["", "[]", r#"{"version": 1}"#, &VERSION_1[..200]] {
            assert_eq!(State::parse(damaged.as_bytes()).unwrap_err(), Unreadable::Damaged);
        }
    }
}
