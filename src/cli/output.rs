//! All that commands print for people and scripts.
//!
//! Text from a broker or from Consul loses its control characters here, so that it cannot steer a terminal. A closed
//! pipe, as after `| head`, is no error.

use std::{
    fmt::{Display, Write as _},
    io::{self, Write as _},
};

use anyhow::{Context, Result};
use comfy_table::{ColumnConstraint, Width, presets};
use serde::Serialize;
use time::{OffsetDateTime, UtcOffset, macros::format_description};

use crate::model::printable;

const MAX_CELL_CHARS: usize = 1000;
const COLUMN_GAP: u16 = 2;

/// Whether anyone still reads. A command whose reader has left keeps its exit code, and only a list stops early.
#[derive(PartialEq)]
pub enum Reader {
    Present,
    Gone,
}

pub fn print(text: impl AsRef<[u8]>) -> Result<Reader> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Reader::Gone),
        written => written.map(|()| Reader::Present).context("cannot write the output"),
    }
}

/// For a person, on stderr. If that is closed, there is nowhere left to say so.
pub fn tell(text: impl Display) {
    let _ = write!(io::stderr(), "{text}");
}

/// Plain ASCII: JSON lets a string hold the C1 and direction controls as they are, and terminals obey those.
pub fn json(value: &impl Serialize) -> Result<String> {
    let mut ascii = String::new();
    for unit in serde_json::to_string_pretty(value)?.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => write!(ascii, "\\u{unit:04x}")?,
        }
    }
    Ok(ascii)
}

/// A table that can be printed a part at a time. Its columns never narrow, so the parts line up.
#[derive(Default)]
pub struct Table {
    header: Option<Vec<String>>,
    widths: Vec<u16>,
}

impl Table {
    pub fn new(header: &[&str]) -> Self {
        Self { header: Some(header.iter().map(ToString::to_string).collect()), widths: Vec::new() }
    }

    pub fn render(&mut self, rows: impl IntoIterator<Item = Vec<String>>) -> String {
        let mut table = comfy_table::Table::new();
        table.load_preset(presets::NOTHING);
        for row in self.header.take().into_iter().chain(rows) {
            table.add_row(row.iter().map(|cell| printable(cell, MAX_CELL_CHARS)));
        }
        let needed = table.column_max_content_widths();
        self.widths.resize(needed.len().max(self.widths.len()), 0);
        for ((column, width), needed) in table.column_iter_mut().zip(&mut self.widths).zip(needed) {
            *width = needed.max(*width);
            column.set_padding((0, COLUMN_GAP));
            column.set_constraint(ColumnConstraint::Absolute(Width::Fixed(*width + COLUMN_GAP)));
        }
        table.lines().map(|line| format!("{}\n", line.trim_end())).collect()
    }
}

/// A label and its value on each line.
pub fn fields<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> String {
    Table::default().render(pairs.into_iter().map(|(label, value)| vec![label.to_owned(), value]))
}

/// No cell is blank, so that `awk` counts the columns right.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".into())
}

pub fn joined(values: impl IntoIterator<Item = impl Display>) -> String {
    or_dash(Some(values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")))
}

pub fn moment(at: OffsetDateTime) -> String {
    let format = format_description!("[year]-[month]-[day]T[hour]:[minute]:[second]Z");
    or_dash(at.checked_to_offset(UtcOffset::UTC).and_then(|at| at.format(format).ok()))
}

/// `1 token`, `2 tokens`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_parts_of_a_table_line_up() {
        let row = |first: &str| vec![first.to_owned(), "x".to_owned()];
        let mut table = Table::new(&["A", "B"]);
        assert_eq!(table.render([row("wide")]), "A     B\nwide  x\n");
        assert_eq!(table.render([row("w")]), "w     x\n");
        assert_eq!(table.render([]), "");
    }

    #[test]
    fn json_is_ascii_and_means_the_same() {
        let text = "\x1b[2J\x7f\u{9b}\u{202e}é🔑";
        let written = json(&text).unwrap();
        assert!(written.bytes().all(|byte| byte.is_ascii_graphic()), "{written}");
        assert_eq!(serde_json::from_str::<String>(&written).unwrap(), text);
    }
}
