//! As much of systemd as the unit template uses to start a process: its variables, and its command line.

use std::{collections::BTreeMap, fs};

pub struct Launch {
    pub words: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

impl Launch {
    /// `user` maps the value of `RUN_AS` to an account that the test can use.
    pub fn of(template: &str, instance: &str, host: &str, user: impl Fn(&str) -> String) -> Self {
        let unit = template.replace("%i", instance).replace("%H", host);
        let values = |key: &'static str| unit.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='));

        let files = values("EnvironmentFile").map(|path| fs::read_to_string(path).expect(path).replace("\\\n", ""));
        let files: Vec<_> = files.collect();
        let assignments =
            values("Environment").flat_map(str::split_whitespace).chain(files.iter().flat_map(|file| file.lines()));
        let pairs = assignments.map(|line| line.split_once('=').expect(line));
        let mut variables: BTreeMap<String, String> = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        variables.insert("RUN_AS".into(), user(&variables["RUN_AS"]));

        // `${NAME}` is one word, and `$NAME` is as many as its value has.
        let expand = |word: &str| match word.strip_prefix('$') {
            Some(name) if name.starts_with('{') => vec![variables[name.trim_matches(['{', '}'])].clone()],
            Some(name) => variables[name].split_whitespace().map(String::from).collect(),
            None => vec![word.to_owned()],
        };
        let words = values("ExecStart").flat_map(str::split_whitespace).flat_map(expand).collect();
        Self { words, variables }
    }
}
