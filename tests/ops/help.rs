//! `--help`, completions and man pages, for every command that there is.

use std::{collections::BTreeMap, process::Command};

use crate::{
    between,
    support::{sandbox::output_of, *},
};

pub fn output(line: &str) -> String {
    output_of(sibroker().args(line.split_whitespace().skip(1))).unwrap()
}

/// Each command, such as `sibroker grant put`, and its help.
pub fn helps() -> BTreeMap<String, String> {
    let (mut found, mut unread) = (BTreeMap::new(), vec!["sibroker".to_owned()]);
    while let Some(command) = unread.pop() {
        let help = output(&format!("{command} --help"));
        let listing = between(&help, "\nCommands:\n", "\n\n").flat_map(str::lines);
        let names = listing.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        unread.extend(names.filter(|name| !["", "help"].contains(name)).map(|name| format!("{command} {name}")));
        found.insert(command, help);
    }
    assert!(found.contains_key("sibroker grant put"));
    found
}

/// Asserts that each `sibroker ...` in a piece of shell names a command, and only flags that this command has.
pub fn assert_commands_exist(shell: &str, helps: &BTreeMap<String, String>) {
    for line in shell.replace("\\\n", " ").lines() {
        let line = line.split(" #").next().unwrap();
        for call in line.split(['|', ';', '(', ')', '&']).filter_map(|part| part.trim().strip_prefix("sibroker ")) {
            let call = format!("sibroker {call} ");
            let (command, help) = helps.iter().rfind(|(command, _)| call.starts_with(&format!("{command} "))).unwrap();
            let words: Vec<_> = call[command.len()..].split_whitespace().take_while(|word| *word != "--").collect();
            let names_a_subcommand = words.first().is_some_and(|word| word.starts_with(char::is_lowercase));
            assert!(!(names_a_subcommand && help.contains("\nCommands:\n")), "no such command: {call}");
            let options = help.split("\nExample").next().unwrap();
            let known: Vec<_> = options.split([' ', '\n', '[', '=']).collect();
            for flag in words.iter().filter(|word| word.starts_with("--")).filter_map(|word| word.split('=').next()) {
                assert!(known.contains(&flag), "`{command}` has no {flag}: {call}");
            }
        }
    }
}

#[test]
fn every_help_has_an_example_of_its_own_command() {
    let helps = helps();
    for (command, help) in &helps {
        let (_, examples) = help.split_once("\nExample").unwrap_or_else(|| panic!("{command} has no example"));
        assert!(examples.contains(command), "{command}: {examples}");
        assert_commands_exist(examples, &helps);
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = output("sibroker completions bash");
    let complete = |words: &str| {
        let ask = format!(
            r#"COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _sibroker sibroker "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}""#
        );
        let scratch = Scratch::new("completions").unwrap();
        output_of(Command::new("bash").arg(scratch.write("script", format!("{script}\n{ask}")).unwrap())).unwrap()
    };
    assert_eq!(complete("sibroker rev"), "revoke\n");
    assert_eq!(complete("sibroker grant put --node-"), "--node-prefix\n");
    for shell in ["zsh", "fish"] {
        assert!(output(&format!("sibroker completions {shell}")).contains("delete-orphans"));
    }
}

#[test]
fn every_command_has_a_man_page() {
    let scratch = Scratch::new("man").unwrap();
    output_of(sibroker().args(["man", "--dir", "man1"]).current_dir(scratch.path())).unwrap();
    let page = |command: &str| std::fs::read_to_string(scratch.join(&format!("man1/{}.1", command.replace(' ', "-"))));
    for command in helps().keys() {
        let page = page(command).expect(command);
        assert!(page.contains(".SH SYNOPSIS") && page.contains("Example"), "{page}");
    }
    assert_eq!(output("sibroker man"), page("sibroker").unwrap());
}
