//! What an instance remembers across a reboot, and every change that is made to it. No I/O.
//!
//! A [`Record`] stands for one allocation. It is written before the first request that names the allocation, and
//! removed only once a broker has said that the allocation is over. So a crash at any point leaks no token.
//!
//! The JSON is a stored format: a change needs a new `version`.

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use uuid::Uuid;

use crate::{
    model::{AllocationId, Kind, NodeName, Secret, TaskShape, default_cluster, random_hex},
    node::options::TokenOptions,
};

const VERSION: u64 = 1;
/// No PUT is on its way for longer than this. A later time comes from a clock that has been set back since.
const MAX_UNSETTLED_SECONDS: i64 = 600;
/// An allocation's ID is its task's name, a dot and 32 hex digits, in at most 128 characters.
const MAX_TASK_NAME_CHARS: usize = 95;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredState {
    version: u64,
    /// For whoever reads the file, as its name is a digest.
    secrets_dir: String,
    /// Usually one. When the flags change, the old one stays until the new one has a token and a broker has been told.
    #[serde(rename = "claims")]
    records: Vec<Record>,
}

/// An allocation that we have asked for, or are about to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: AllocationId,
    #[serde(serialize_with = "Secret::serialize_exposed")]
    pub lease_key: Secret,
    #[serde(flatten)]
    pub spec: TokenSpec,
    /// Until this Unix time, a PUT that got no answer may still take effect.
    pub unsettled_until: Option<i64>,
    /// Set once its token has been written to the secrets directory.
    pub token: Option<Fingerprint>,
    /// Set once we mean to give the allocation back.
    pub release: Option<Release>,
}

/// Which token an allocation is for. A broker refuses a request that repeats an ID and asks for another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TokenSpec {
    pub node: Option<NodeName>,
    pub task: TaskShape,
}

/// Tells our token from anything else that turns up in its file, and is no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub accessor_id: Uuid,
    secret_sha256: String,
}

/// How far the release of an allocation has come.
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

impl StoredState {
    pub fn empty(secrets_dir: String) -> Self {
        Self { version: VERSION, secrets_dir, records: Vec::new() }
    }

    /// The parser's own message is dropped, as it could quote the lease key.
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

    /// The record whose token the task has.
    pub fn in_use(&self) -> Option<&Record> {
        self.records.iter().find(|record| record.token.is_some() && record.release.is_none())
    }

    /// The newest record for this token, unless a broker may have heard of its release.
    pub fn reusable_for(&self, spec: &TokenSpec) -> Option<&Record> {
        self.records.iter().rfind(|record| record.spec == *spec && record.release != Some(Release::Sent))
    }

    pub fn records(&self) -> &[Record] {
        &self.records
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn contains(&self, id: &AllocationId) -> bool {
        self.records.iter().any(|record| record.id == *id)
    }

    /// Whether the token in the secrets directory belongs to one of these records.
    pub fn has_installed_token(&self) -> bool {
        self.records.iter().any(|record| record.token.is_some())
    }

    /// The installed token comes first. Those that no broker can decide yet come last, so that they hold up no other.
    pub fn due_for_release(&self) -> Vec<Record> {
        let mut due: Vec<Record> = self.records.iter().filter(|record| record.release.is_some()).cloned().collect();
        due.sort_by_key(|record| (record.token.is_none(), record.may_yet_appear()));
        due
    }

    pub fn add(&mut self, record: Record) {
        self.records.push(record);
    }

    pub fn forget(&mut self, id: &AllocationId) {
        self.records.retain(|record| record.id != *id);
    }

    pub fn set_unsettled_until(&mut self, id: &AllocationId, until: Option<i64>) {
        self.records.iter_mut().filter(|record| record.id == *id).for_each(|record| record.unsettled_until = until);
    }

    pub fn set_release(&mut self, id: &AllocationId, release: Option<Release>) {
        self.records.iter_mut().filter(|record| record.id == *id).for_each(|record| record.release = release);
    }

    /// This allocation's token is now in its file. Every other allocation is out of use, and due to be released.
    pub fn mark_in_use(&mut self, id: &AllocationId, token: Fingerprint) {
        for record in &mut self.records {
            if record.id == *id {
                (record.token, record.unsettled_until) = (Some(token.clone()), None);
            } else {
                record.token = None;
                record.intend_release();
            }
        }
    }

    pub fn intend_release_of_all(&mut self) {
        self.records.iter_mut().for_each(Record::intend_release);
    }

    /// Only the allocations for this `spec` whose token was never installed.
    pub fn intend_release_of_unused(&mut self, spec: &TokenSpec) {
        let unused = self.records.iter_mut().filter(|record| record.spec == *spec && record.token.is_none());
        unused.for_each(Record::intend_release);
    }
}

impl TokenSpec {
    pub fn of(options: &TokenOptions) -> Result<Self> {
        let service = options.service.as_ref();
        let name: String =
            service.map_or("login", |service| service.as_str()).chars().take(MAX_TASK_NAME_CHARS).collect();
        let task = TaskShape {
            name: name.parse()?,
            cluster: options.cluster.clone().unwrap_or_else(default_cluster),
            kind: service.map(|service| format!("{}:{service}", options.kind_prefix).parse::<Kind>()).transpose()?,
            namespace: options.namespace.clone(),
            partition: options.partition.clone(),
            auth_method: options.login.as_ref().map(|login| login.auth_method.clone()),
        };
        Ok(Self { node: options.node.clone(), task })
    }
}

impl Record {
    /// With a new ID and lease key. We choose both, so that a request whose answer is lost can be repeated or undone.
    pub fn new(spec: TokenSpec) -> Self {
        let id = AllocationId::known(format!("{}.{}", spec.task.name, random_hex::<16>()));
        Self { id, lease_key: Secret::new(random_hex::<32>()), spec, unsettled_until: None, token: None, release: None }
    }

    #[cfg(test)]
    pub fn example() -> Self {
        Self::new(serde_json::from_str(r#"{"task": {"name": "web", "cluster": "default"}}"#).unwrap())
    }

    /// A release that was sent stays so.
    fn intend_release(&mut self) {
        self.release.get_or_insert(Release::Intended);
    }

    /// Whether an allocation that no broker knows may still be created.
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
        let state = StoredState::parse(VERSION_1.as_bytes()).unwrap();
        assert_eq!(state.to_json().unwrap(), VERSION_1);
        let token = state.records[0].token.as_ref().unwrap();
        assert!(token.matches(&Secret::new("abc")) && !token.matches(&Secret::new("abd")));
        assert!(
            state.reusable_for(&state.records[0].spec).is_some()
                && state.reusable_for(&state.records[1].spec).is_none()
        );
        assert!(!format!("{state:?}").contains("hunter"));
    }

    fn with_records<const N: usize>() -> (StoredState, [AllocationId; N]) {
        let mut state = StoredState::empty("/run/web".into());
        (0..N).for_each(|_| state.add(Record::example()));
        let ids = std::array::from_fn(|index| state.records[index].id.clone());
        (state, ids)
    }

    fn releases(state: &StoredState) -> Vec<Option<Release>> {
        state.records.iter().map(|record| record.release).collect()
    }

    fn fingerprint() -> Fingerprint {
        Fingerprint::of(Uuid::nil(), &Secret::new("s"))
    }

    #[test]
    fn a_new_token_puts_the_others_out_of_use_and_a_sent_release_stays_sent() {
        let (mut state, [sent, old]) = with_records();
        state.set_release(&sent, Some(Release::Sent));
        state.mark_in_use(&old, fingerprint());
        let new = Record { unsettled_until: Some(1), ..Record::example() };
        state.add(new.clone());
        assert_eq!(state.in_use().unwrap().id, old);

        state.mark_in_use(&new.id, fingerprint());
        assert_eq!(state.in_use(), Some(&Record { token: Some(fingerprint()), unsettled_until: None, ..new.clone() }));
        assert_eq!(releases(&state), [Some(Release::Sent), Some(Release::Intended), None]);
        state.forget(&new.id);
        assert!(!state.has_installed_token() && state.contains(&old));
    }

    #[test]
    fn a_failed_start_gives_back_only_its_own_unused_allocations() {
        let (mut state, [in_use]) = with_records();
        state.mark_in_use(&in_use, fingerprint());
        let spec = Record::example().spec;
        state.add(Record::new(spec.clone()));
        state.add(Record::new(TokenSpec { node: "other".parse().ok(), ..spec.clone() }));
        state.intend_release_of_unused(&spec);
        assert_eq!(releases(&state), [None, Some(Release::Intended), None]);
    }

    #[test]
    fn the_installed_token_is_released_first_and_an_undecided_one_last() {
        let (mut state, [undecided, from_a_wrong_clock, installed]) = with_records();
        assert!(state.due_for_release().is_empty());
        let now = OffsetDateTime::now_utc().unix_timestamp();
        state.set_unsettled_until(&undecided, Some(now + 60));
        state.set_unsettled_until(&from_a_wrong_clock, Some(now + 86_400));
        state.mark_in_use(&installed, fingerprint());
        state.intend_release_of_all();
        let due: Vec<_> = state.due_for_release().into_iter().map(|record| record.id).collect();
        assert_eq!(due, [installed, from_a_wrong_clock, undecided]);
        assert!(state.in_use().is_none());
    }

    #[test]
    fn a_newer_format_is_not_taken_for_damage() {
        assert_eq!(StoredState::parse(br#"{"version": 2}"#).unwrap_err(), Unreadable::Newer(2));
        for damaged in ["", "[]", r#"{"version": 1}"#, &VERSION_1[..200]] {
            assert_eq!(StoredState::parse(damaged.as_bytes()).unwrap_err(), Unreadable::Damaged);
        }
    }
}
