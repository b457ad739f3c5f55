//! Makes the files in `fixtures` from the released binary. `scripts/record-release` runs it.

#[path = "../support/mod.rs"]
mod support;

mod fixture;
mod history;
mod surface;

use support::{Build, Value};
use surface::Facts;

fn write_facts(name: &str, facts: Facts) {
    std::fs::write(fixture::path(name), facts.into_iter().map(|fact| fact + "\n").collect::<String>()).unwrap();
}

#[tokio::test]
async fn surface() {
    let (stack, broker) = surface::busy_server(Build::Released).await;
    write_facts("metrics.txt", surface::metrics(&broker).await);
    write_facts("api.txt", surface::api(&broker).await);
    write_facts("commands.txt", surface::commands(Build::Released));
    write_facts("settings.txt", surface::settings(Build::Released).await);
    write_facts("environment.txt", surface::environment(Build::Released, &stack, &broker).await);
}

#[tokio::test]
async fn stored() {
    let (dump, stored) = history::live_through().await;
    std::fs::write(fixture::path("stored.sql"), dump).unwrap();
    std::fs::write(fixture::path("stored.json"), compact(&serde_json::to_value(stored).unwrap(), "") + "\n").unwrap();
}

/// JSON with a line for each item of a list, and for each PUT: a fraction of the lines that indenting it all takes.
fn compact(value: &Value, indent: &str) -> String {
    let inner = format!("{indent}  ");
    let (open, entries, close): (_, Vec<_>, _) = match value {
        Value::Array(items) => ('[', items.iter().map(Value::to_string).collect(), ']'),
        Value::Object(fields) if indent.len() < 4 => {
            ('{', fields.iter().map(|(name, field)| format!("{name:?}: {}", compact(field, &inner))).collect(), '}')
        }
        _ => return value.to_string(),
    };
    format!("{open}\n{inner}{}\n{indent}{close}", entries.join(&format!(",\n{inner}")))
}
