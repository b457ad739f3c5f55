//! Where a setting's text comes from, and how it becomes a value. No error repeats the text: it may be a secret.

use std::{
    collections::BTreeMap,
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, ArgMatches, Command, parser::ValueSource};

use super::DEFINITIONS;
use crate::{
    files,
    model::{Name, Secret, Span, printable},
};

pub trait Value: Sized {
    const PLACEHOLDER: &str;
    fn parse(text: &str) -> Result<Self>;
}

/// A value that is one of a few words.
pub trait Choice: Copy + 'static {
    const WORDS: &[(&str, Self)];
    const PLACEHOLDER: &str = "WORD";
}

impl Choice for bool {
    const WORDS: &[(&str, Self)] = &[("true", true), ("false", false), ("1", true), ("0", false)];
    const PLACEHOLDER: &str = "BOOL";
}

impl<T: Choice> Value for T {
    const PLACEHOLDER: &str = <T as Choice>::PLACEHOLDER;

    fn parse(text: &str) -> Result<Self> {
        let found = T::WORDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        let words = || T::WORDS.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ");
        found.map(|(_, value)| *value).with_context(|| format!("must be one of {}", words()))
    }
}

impl<T: Value> Value for Option<T> {
    const PLACEHOLDER: &str = T::PLACEHOLDER;

    fn parse(text: &str) -> Result<Self> {
        if text.is_empty() { Ok(None) } else { T::parse(text).map(Some) }
    }
}

macro_rules! values {
    ($($type:ty, $placeholder:literal, $parse:expr;)+) => {$(
        impl Value for $type {
            const PLACEHOLDER: &str = $placeholder;

            fn parse(text: &str) -> Result<Self> {
                let parse: fn(&str) -> Result<Self> = $parse;
                parse(text)
            }
        }
    )+};
}

values! {
    u32, "N", |text| text.parse().ok().context("must be a whole number from 0 to 4294967295");
    Span, "DURATION", |text| Ok(text.parse()?);
    String, "TEXT", |text| Ok(text.to_owned());
    PathBuf, "FILE", |text| Ok(text.into());
    Secret, "URL", |text| Ok(Secret::new(text));
    Vec<Name>, "NAMES", |text| text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(|name| Ok(name.parse()?)).collect();
    SocketAddr, "HOST:PORT", |text| {
        let text = text.split_once("://").map_or(text, |(_, rest)| rest).trim_end_matches('/');
        let text = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.to_owned() };
        text.to_socket_addrs().ok().and_then(|mut found| found.next()).context("must be an address such as 127.0.0.1:8650")
    };
}

pub struct Definition {
    name: &'static str,
    default: &'static str,
    help: &'static str,
    placeholder: &'static str,
}

impl Definition {
    pub const fn new<T: Value>(name: &'static str, default: &'static str, help: &'static str) -> Self {
        Self { name, default, help, placeholder: T::PLACEHOLDER }
    }

    fn flag(&self) -> String {
        self.name.replace('_', "-")
    }

    fn variable(&self) -> String {
        format!("SIBROKER_{}", self.name.to_uppercase())
    }

    fn argument(&self) -> Arg {
        let argument = Arg::new(self.name).long(self.flag()).env(self.variable()).hide_env_values(true);
        let argument = argument.value_name(self.placeholder).help(self.help).allow_negative_numbers(true);
        let argument = if self.default.is_empty() { argument } else { argument.default_value(self.default) };
        if self.placeholder == "BOOL" { argument.num_args(0..=1).default_missing_value("true") } else { argument }
    }
}

struct Given {
    text: String,
    origin: String,
}

/// The flags and variables that were given, and the file that has the rest.
pub struct Sources {
    file: Option<PathBuf>,
    given: Vec<(&'static str, String, String)>,
}

impl clap::Args for Sources {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config").long("config").env("SIBROKER_CONFIG").hide_env_values(true).value_name("FILE");
        let config = config.help("A TOML file with any of these settings, and [clusters.<name>] tables");
        command.arg(config).args(DEFINITIONS.iter().map(Definition::argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Sources {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        // Templates leave empty variables behind, and mean "unset" by them.
        let text = |name| matches.get_one::<String>(name).map(|text| text.trim()).filter(|text| !text.is_empty());
        let given = DEFINITIONS.iter().filter_map(|setting| {
            let origin = match matches.value_source(setting.name)? {
                ValueSource::CommandLine => format!("--{}", setting.flag()),
                ValueSource::EnvVariable => setting.variable(),
                _ => return None,
            };
            Some((setting.name, text(setting.name)?.to_owned(), origin))
        });
        Ok(Self { file: text("config").map(PathBuf::from), given: given.collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|sources| *self = sources)
    }
}

impl Sources {
    pub(super) fn read(&self) -> Result<Values> {
        let mut values = Values::default();
        if let Some(path) = &self.file {
            let (mut table, origin) = (read_toml(path)?, path.display().to_string());
            let clusters = table.remove("clusters");
            values = Values::from_table(
                table,
                &origin,
                &DEFINITIONS.iter().map(|setting| setting.name).collect::<Vec<_>>(),
            )?;
            values.clusters = clusters.map(|clusters| (clusters, origin));
        }
        for (name, text, origin) in &self.given {
            values.given.insert((*name).to_owned(), Given { text: text.clone(), origin: origin.clone() });
        }
        Ok(values)
    }
}

#[derive(Default)]
pub struct Values {
    given: BTreeMap<String, Given>,
    /// The file's `clusters`, and the file's name.
    pub clusters: Option<(toml::Value, String)>,
}

impl Values {
    pub fn from_table(table: toml::Table, origin: &str, known: &[&str]) -> Result<Self> {
        let mut given = BTreeMap::new();
        for (key, value) in table {
            if !known.contains(&key.as_str()) {
                bail!("{origin}: unknown setting `{}`; the settings are {}", printable(&key, 32), known.join(", "));
            }
            let text =
                as_text(&value).with_context(|| format!("{origin}: {key} must be a string, number or boolean"))?;
            given.insert(key, Given { text, origin: origin.to_owned() });
        }
        Ok(Self { given, clusters: None })
    }

    pub fn get<T: Value>(&self, name: &str, default: &str) -> Result<T> {
        match self.given.get(name) {
            Some(Given { text, origin }) => {
                T::parse(text).with_context(|| format!("bad setting {name} (from {origin})"))
            }
            None => T::parse(default),
        }
    }
}

fn as_text(value: &toml::Value) -> Option<String> {
    match value {
        toml::Value::String(text) => Some(text.trim().to_owned()),
        toml::Value::Integer(number) => Some(number.to_string()),
        toml::Value::Boolean(flag) => Some(flag.to_string()),
        toml::Value::Array(items) => Some(items.iter().map(toml::Value::as_str).collect::<Option<Vec<_>>>()?.join(",")),
        _ => None,
    }
}

fn read_toml(path: &Path) -> Result<toml::Table> {
    let text = files::read_text(path)?;
    if text.trim().is_empty() {
        bail!("{} is empty", path.display());
    }
    // The parser's full message quotes the line.
    text.parse().map_err(|error: toml::de::Error| {
        let line =
            text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|byte| *byte == b'\n').count() + 1;
        anyhow!("{} is not TOML: line {line}: {}", path.display(), printable(error.message(), 200))
    })
}
