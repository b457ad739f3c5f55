//! The commands, with their flags, the flags' variables and the words that a flag takes, from each `-h`.

use super::facts::Facts;
use crate::support::{Build, sandbox::output_of};

/// Spellings that the release takes and no help shows.
const ALIASES: [&str; 2] = ["revoke --accessor-id", "token list --accessor-id"];

pub fn commands(build: Build) -> Facts {
    let (mut facts, mut unread) = (Facts::new(), vec!["sibroker".to_owned()]);
    while let Some(command) = unread.pop() {
        let help = output_of(build.command().args(command.split(' ').skip(1)).arg("-h")).unwrap();
        for (heading, body) in help.split("\n\n").filter_map(|section| section.split_once(":\n")) {
            match heading {
                "Commands" => {
                    let names = body.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
                    let names = names.filter(|name| !["", "help"].contains(name));
                    unread.extend(names.map(|name| format!("{command} {name}")));
                }
                _ if heading.starts_with("Example") => {}
                _ => entries(body).iter().for_each(|entry| read_entry(&command, entry, &mut facts)),
            }
        }
        facts.insert(command);
    }
    for alias in ALIASES {
        let arguments = format!("{alias} {} -h", uuid::Uuid::nil());
        facts.extend(output_of(build.command().args(arguments.split(' '))).ok().map(|_| format!("sibroker {alias}")));
    }
    facts
}

/// The flags and arguments of one section, each on one line however the help wrapped it.
fn entries(body: &str) -> Vec<String> {
    let mut entries = Vec::<String>::new();
    for line in body.lines() {
        let (text, indent) = (line.trim(), line.len() - line.trim_start().len());
        if indent <= 6 && text.starts_with(['-', '<', '[']) {
            entries.push(format!("{text} "));
        } else if let Some(entry) = entries.last_mut() {
            *entry += &format!(" {text}");
        }
    }
    entries
}

/// Such as `-y, --yes  Do not ask`, or `--addr <URLS>  The brokers [env: SIBROKER_ADDR=]`.
fn read_entry(command: &str, entry: &str, facts: &mut Facts) {
    let usage = entry.split("  ").next().unwrap();
    let flags: Vec<_> = usage.split([' ', ',']).filter(|word| word.starts_with('-')).collect();
    facts.extend(flags.iter().map(|flag| format!("{command} {flag}")));
    let subject = flags.last().map_or(format!("{command} <ARGUMENT>"), |flag| format!("{command} {flag}"));
    if !flags.is_empty() && usage.contains('<') {
        facts.insert(format!("{subject} takes a value"));
    }
    let entry = entry.split_whitespace().collect::<Vec<_>>().join(" ");
    let note = |label| entry.split_once(label).and_then(|(_, rest)| rest.split([']', '=']).next());
    facts.extend(note("[env: ").map(|variable| format!("{subject} is also {variable}")));
    let words = note("[possible values: ").into_iter().flat_map(|words| words.split(", "));
    facts.extend(words.map(|word| format!("{subject} may be {word}")));
    facts.insert(subject);
}
