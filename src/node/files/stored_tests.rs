//! The stored format, and the changes that are made to it.

use time::OffsetDateTime;
use uuid::Uuid;

use super::stored::*;
use crate::{
    model::{AllocationId, Secret},
    node::registration::Ids,
};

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
    let token = state.records()[0].token.as_ref().unwrap();
    assert!(token.matches(&Secret::new("abc")) && !token.matches(&Secret::new("abd")));
    assert!(
        state.reusable_for(&state.records()[0].spec).is_some()
            && state.reusable_for(&state.records()[1].spec).is_none()
    );
    assert!(!format!("{state:?}").contains("hunter"));
}

fn with_records<const N: usize>() -> (StoredState, [AllocationId; N]) {
    let mut state = StoredState::empty("/run/web".into());
    (0..N).for_each(|_| state.add(StoredAllocation::example()));
    let ids = std::array::from_fn(|index| state.records()[index].id.clone());
    (state, ids)
}

fn releases(state: &StoredState) -> Vec<Option<Release>> {
    state.records().iter().map(|record| record.release).collect()
}

fn fingerprint() -> Fingerprint {
    Fingerprint::of(Uuid::nil(), &Secret::new("s"))
}

#[test]
fn a_new_token_puts_the_others_out_of_use_and_a_sent_release_stays_sent() {
    let (mut state, [sent, old]) = with_records();
    state.set_release(&sent, Some(Release::Sent));
    state.mark_in_use(&old, fingerprint());
    let new = StoredAllocation { unsettled_until: Some(1), ..StoredAllocation::example() };
    state.add(new.clone());
    assert_eq!(state.in_use().unwrap().id, old);

    state.mark_in_use(&new.id, fingerprint());
    assert_eq!(
        state.in_use(),
        Some(&StoredAllocation { token: Some(fingerprint()), unsettled_until: None, ..new.clone() })
    );
    assert_eq!(releases(&state), [Some(Release::Sent), Some(Release::Intended), None]);
    assert_eq!(state.records().iter().map(|record| record.retired).collect::<Vec<_>>(), [false, true, false]);
    state.forget(&new.id);
    assert!(!state.has_installed_token() && state.contains(&old));
}

#[test]
fn a_failed_start_gives_back_only_its_own_unused_allocations() {
    let (mut state, [in_use]) = with_records();
    state.mark_in_use(&in_use, fingerprint());
    let spec = StoredAllocation::example().spec;
    state.add(StoredAllocation::new(spec.clone()));
    state.add(StoredAllocation::new(TokenSpec { node: "other".parse().ok(), ..spec.clone() }));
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
    state.intend_release_of_all(None);
    let due: Vec<_> = state.due_for_release().into_iter().map(|record| record.id).collect();
    assert_eq!(due, [installed, from_a_wrong_clock, undecided]);
    assert!(state.in_use().is_none());
}

#[test]
fn a_newer_format_is_not_taken_for_damage() {
    assert_eq!(StoredState::parse(br#"{"version": 3}"#).unwrap_err(), Unreadable::Newer(3));
    for damaged in ["", "[]", r#"{"version": 1}"#, &VERSION_1[..200]] {
        assert_eq!(StoredState::parse(damaged.as_bytes()).unwrap_err(), Unreadable::Damaged);
    }
}

fn ids_of<'a>(records: impl IntoIterator<Item = &'a StoredAllocation>) -> Vec<&'a AllocationId> {
    records.into_iter().map(|record| &record.id).collect()
}

#[test]
fn at_each_step_of_a_rotation_a_start_takes_the_token_that_the_task_may_have() {
    let (mut state, [old]) = with_records();
    state.mark_in_use(&old, fingerprint());
    let new = StoredAllocation { unsettled_until: Some(1), ..StoredAllocation::example() };
    state.add(new.clone());
    assert_eq!(state.reusable_for(&new.spec).unwrap().id, old);
    assert_eq!(ids_of(state.also_renewed()), [&new.id]);

    state.offer(&new.id, fingerprint());
    state.intend_release_of_unused(&new.spec);
    assert_eq!(state.reusable_for(&new.spec).unwrap().id, new.id);

    state.take_up(&new.id, fingerprint());
    assert_eq!(ids_of(state.reusable(&new.spec)), [&new.id]);
    assert_eq!((ids_of(state.also_renewed()), state.due_for_release()), (vec![&old], vec![]));

    state.begin_lingering("1m".parse().unwrap());
    state.begin_lingering("0s".parse().unwrap());
    assert_eq!(state.due_for_release()[0].linger_left().unwrap().as_secs_f64().round(), 60.0);
    assert!(state.to_json().unwrap().contains(r#""version": 1"#));

    state.intend_release_of_all(None);
    let lingering = state.records().iter().filter(|record| record.linger_left().is_some() && !record.retired);
    assert_eq!(ids_of(lingering), [&old]);
}

#[test]
fn a_delay_from_a_clock_that_was_set_back_is_over() {
    let tomorrow = (OffsetDateTime::now_utc().unix_timestamp() + 86_400) * 1000;
    assert_eq!(StoredAllocation { linger_until: Some(tomorrow), ..StoredAllocation::example() }.linger_left(), None);
}

#[test]
fn the_second_version_is_pinned_and_lasts_only_while_something_is_registered() {
    let json = serde_json::json!({
        "version": 2,
        "secrets_dir": "/run/web",
        "claims": [{
            "id": "web.1", "lease_key": "hunter2", "node": "web-01", "task": {"name": "web", "cluster": "default"},
            "unsettled_until": null, "token": null, "release": "sent", "retired": true, "linger_until": 1,
            "offered": {"accessor_id": Uuid::nil(), "secret_sha256": "00"},
        }],
        "registered": {
            "node": "web-01", "task": {"name": "web", "cluster": "default"},
            "services": {"web-1": "web"}, "checks": {"service:web-1": "web-1"},
        },
    });
    let mut state = StoredState::parse(json.to_string().as_bytes()).unwrap();
    assert_eq!(serde_json::to_value(&state).unwrap(), json);
    state.forget(&"web.1".parse().unwrap());
    assert!(!state.is_empty());
    state.set_registered(StoredAllocation::example().spec, Ids::default());
    assert_eq!(state, StoredState::empty("/run/web".into()));
}
