//! Every fact about the release's public surface is still true of today's binary.

use crate::{
    fixture,
    support::{Build::Current, *},
    surface::{self, Facts},
};

fn released(name: &str) -> Facts {
    let facts: Facts = std::fs::read_to_string(fixture::path(name)).unwrap().lines().map(String::from).collect();
    assert!(!facts.is_empty(), "{name} is empty");
    facts
}

#[track_caller]
fn assert_none<'a>(what: &str, facts: impl Iterator<Item = &'a String>) {
    let facts: Vec<_> = facts.map(String::as_str).collect();
    assert!(facts.is_empty(), "{what}:\n{}", facts.join("\n"));
}

#[track_caller]
fn assert_kept(name: &str, today: &Facts) {
    assert_none(&format!("true of the release ({name}), and not of today's build"), released(name).difference(today));
}

#[tokio::test]
async fn no_route_parameter_field_value_or_error_code_is_gone() {
    let (_stack, broker) = Stack::with_broker().await;
    // What the release demanded of a request may have become optional.
    let (released, today) = (released("api.txt"), surface::api(&broker).await);
    let gone = released.difference(&today).filter(|fact| !fact.ends_with(" is required"));
    assert_none("true of the release (api.txt), and not of today's build", gone);
}

/// The document could promise what the server refuses.
#[tokio::test]
async fn the_server_takes_every_released_route_parameter_and_request_field() {
    let (stack, broker) = Stack::with_broker().await;
    let is_refused = async |fact: &str| {
        let words: Vec<_> = fact.split([' ', ':']).collect();
        let request = |query: &str| {
            let path = words[1].replace(['{', '}'], "") + query;
            broker.request(words[0].parse().unwrap(), &path).token(&stack.admin)
        };
        let reply = match words[2..] {
            ["exists"] => request("").await,
            ["query", name, "", _] => request(&format!("?{name}=")).await,
            ["body", field, "", _] => request("").json(body_with(field)).await,
            _ => return false,
        };
        reply.status == 405 || reply["unknown_route"] == true || reply["detail"].to_string().contains("unknown field")
    };
    for never_released in [
        "GET /v1/nothing exists",
        "PUT /v1/status exists",
        "GET /v1/tokens query nothing: string",
        "PUT /v1/allocations/{id} body .tasks[].login.nothing: string",
    ] {
        assert!(is_refused(never_released).await, "this test no longer sees the refusal of {never_released}");
    }

    let mut refused = Vec::new();
    for fact in released("api.txt") {
        if is_refused(&fact).await {
            refused.push(fact);
        }
    }
    assert_none("today's server refuses these", refused.iter());
}

/// For `.tasks[].name`, `{"tasks": [{"name": null}]}`.
fn body_with(field: &str) -> Value {
    field.rsplit('.').filter(|step| !step.is_empty()).fold(Value::Null, |inner, step| match step.strip_suffix("[]") {
        Some(list) => json!({list: [inner]}),
        None => json!({step: inner}),
    })
}

#[tokio::test]
async fn a_released_node_is_sent_no_new_state_or_end_reason() {
    let (_stack, broker) = Stack::with_broker().await;
    let (released, today) = (released("api.txt"), surface::api(&broker).await);
    let had = |start: String| released.iter().any(|fact| fact.starts_with(&start));

    // A released node fails to parse such a reply, and takes that for "no broker answered".
    let is_new_value = |fact: &&String| {
        fact.split_once(" may be ")
            .is_some_and(|(field, _)| field.contains(" reply ") && had(format!("{field} may be ")))
    };
    assert_none("a released node cannot parse these new values", today.difference(&released).filter(is_new_value));
}

#[tokio::test]
async fn a_released_program_is_asked_for_no_new_field() {
    let (_stack, broker) = Stack::with_broker().await;
    let (released, today) = (released("api.txt"), surface::api(&broker).await);
    let had = |start: String| released.iter().any(|fact| fact.starts_with(&start));

    // A required field is harmless inside something that is itself new.
    let is_new_demand = |fact: &&String| {
        let parent = fact.strip_suffix(" is required").and_then(|field| field.rsplit_once(['.', ' ']));
        parent.is_some_and(|(parent, _)| had(parent.trim_end_matches(" query").trim_end_matches(" header").into()))
    };
    assert_none("a released program does not send these", today.difference(&released).filter(is_new_demand));
}

#[test]
fn no_command_flag_or_variable_of_a_flag_is_gone() {
    assert_kept("commands.txt", &surface::commands(Current));
}

#[tokio::test]
async fn no_key_of_the_settings_file_is_gone() {
    assert_kept("settings.txt", &surface::settings(Current).await);
}

#[tokio::test]
async fn no_metric_label_other_variable_or_file_on_the_node_is_gone() {
    let (stack, broker) = surface::busy_server(Current).await;
    assert_kept("metrics.txt", &surface::metrics(&broker).await);
    assert_kept("environment.txt", &surface::environment(Current, &stack, &broker).await);
}
