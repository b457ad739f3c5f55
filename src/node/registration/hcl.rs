//! A reader for HCL 1, the language of the Consul agent's configuration files.
//!
//! The maintained Rust crates read HCL 2, which refuses much of what Consul's users write: a block inside a one-line
//! block (`connect { sidecar_service {} }`), commas between attributes, quoted keys, and blocks inside `= { ... }`. It
//! also evaluates `${...}`, which is plain text here.
//!
//! An error gives the line and never the text, which may be a secret.

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;

use super::document::Node;

/// Bounds the recursion. A real definition is about 8 deep.
const MAX_DEPTH: usize = 64;

pub fn parse(text: &str) -> Result<Node> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut reader = Reader { rest: &text };
    reader.fields(None, 0).map_err(|cause| {
        let line = text[..text.len() - reader.rest.len()].matches('\n').count() + 1;
        anyhow!("line {line} is not valid HCL: {cause}")
    })
}

struct Reader<'a> {
    rest: &'a str,
}

impl<'a> Reader<'a> {
    /// Attributes and blocks, up to `closer` or the end of the file.
    fn fields(&mut self, closer: Option<&str>, depth: usize) -> Result<Node> {
        let mut fields = Vec::new();
        loop {
            self.skip_blanks()?;
            if closer.map_or(self.rest.is_empty(), |closer| self.eat(closer)) {
                return Ok(Node::Object(fields));
            }
            ensure!(!self.rest.is_empty(), "a closing brace is missing");
            ensure!(!self.rest.starts_with('{'), "expected a key; if this is JSON, remove what comes before it");
            let key = self.key().ok_or_else(|| anyhow!("expected a key"))??;
            self.skip_blanks()?;
            fields.push((key, if self.eat("=") { self.value(depth + 1)? } else { self.block(depth + 1)? }));
            self.skip_blanks()?;
            self.eat(",");
        }
    }

    /// What follows a block's first key. A label nests: `a "b" { ... }` is `a { b { ... } }`.
    fn block(&mut self, depth: usize) -> Result<Node> {
        ensure!(depth < MAX_DEPTH, "it is nested too deeply");
        if self.eat("{") {
            return self.fields(Some("}"), depth);
        }
        let label = self.key().ok_or_else(|| anyhow!("expected `=` or `{{` after a key"))??;
        self.skip_blanks()?;
        Ok(Node::Object(vec![(label, self.block(depth + 1)?)]))
    }

    fn key(&mut self) -> Option<Result<String>> {
        if self.eat("\"") {
            return Some(self.string());
        }
        self.rest.starts_with(|c: char| c.is_alphabetic() || c == '_').then(|| Ok(self.word().to_owned()))
    }

    fn value(&mut self, depth: usize) -> Result<Node> {
        ensure!(depth < MAX_DEPTH, "it is nested too deeply");
        self.skip_blanks()?;
        if self.eat("{") {
            self.fields(Some("}"), depth)
        } else if self.eat("[") {
            self.list(depth)
        } else if self.eat("\"") {
            Ok(Node::Scalar(self.string()?.into()))
        } else if self.eat("<<") {
            Ok(Node::Scalar(self.heredoc()?.into()))
        } else {
            literal(self.word()).map(Node::Scalar).ok_or_else(|| anyhow!("expected a value; put text in double quotes"))
        }
    }

    fn list(&mut self, depth: usize) -> Result<Node> {
        let mut items = Vec::new();
        loop {
            self.skip_blanks()?;
            if self.eat("]") {
                return Ok(Node::List(items));
            }
            let is_heredoc = self.rest.starts_with("<<");
            items.push(self.value(depth + 1)?);
            self.skip_blanks()?;
            ensure!(self.eat(",") || is_heredoc || self.rest.starts_with(']'), "expected `,` or `]` in a list");
        }
    }

    /// What follows an opening quote.
    fn string(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        loop {
            if self.rest.starts_with("${") {
                bytes.extend(self.interpolation()?.bytes());
            } else if self.eat("\"") {
                return String::from_utf8(bytes).map_err(|_| anyhow!("the escapes in a string are not UTF-8"));
            } else if self.eat("\\") {
                self.escape(&mut bytes)?;
            } else {
                let next = self.rest.chars().next().filter(|next| *next != '\n');
                bytes.extend(self.take(next.ok_or_else(|| anyhow!("a closing quote is missing"))?.len_utf8()).bytes());
            }
        }
    }

    /// `${...}` stays as it is written, with any quotes and backslashes inside it.
    fn interpolation(&mut self) -> Result<&'a str> {
        let mut open = 0_usize;
        for (at, c) in self.rest.char_indices() {
            match c {
                '{' => open += 1,
                '}' if open == 1 => return Ok(self.take(at + 1)),
                '}' => open -= 1,
                _ => {}
            }
        }
        bail!("a `${{` in a string is never closed")
    }

    /// What follows a backslash, as in Go.
    fn escape(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        const SIMPLE: [(&str, u8); 9] =
            [("n", 10), ("t", 9), ("r", 13), ("\"", b'"'), ("\\", b'\\'), ("a", 7), ("b", 8), ("f", 12), ("v", 11)];
        let unknown = || anyhow!("a string has an unknown escape; write a backslash as two");
        if let Some((_, byte)) = SIMPLE.into_iter().find(|(letter, _)| self.eat(letter)) {
            bytes.push(byte);
            return Ok(());
        }
        let numeric = [("x", 2, 16), ("u", 4, 16), ("U", 8, 16)].into_iter().find(|(letter, ..)| self.eat(letter));
        let (_, digits, radix) = numeric.unwrap_or(("", 3, 8));
        let code =
            self.rest.get(..digits).and_then(|code| u32::from_str_radix(code, radix).ok()).ok_or_else(unknown)?;
        self.take(digits);
        if digits < 4 {
            bytes.push(u8::try_from(code).map_err(|_| unknown())?);
        } else {
            bytes.extend(char::from_u32(code).ok_or_else(unknown)?.to_string().bytes());
        }
        Ok(())
    }

    /// What follows `<<`. With `<<-`, the lines lose the indentation of the closing marker, if all of them have it.
    fn heredoc(&mut self) -> Result<String> {
        let is_indented = self.eat("-");
        let marker = self.word();
        self.rest = self.rest.trim_start_matches([' ', '\t']);
        ensure!(!marker.is_empty() && self.eat("\n"), "expected a marker and a new line after `<<`");
        let mut lines: Vec<&str> = Vec::new();
        loop {
            let line = self.rest.split_inclusive('\n').next().ok_or_else(|| anyhow!("a heredoc is never closed"))?;
            self.take(line.len());
            if line.trim() == marker {
                let indent = &line[..line.len() - line.trim_start().len()];
                let stripped: Option<String> = lines.iter().map(|line| line.strip_prefix(indent)).collect();
                return Ok(stripped.filter(|_| is_indented).unwrap_or_else(|| lines.concat()));
            }
            lines.push(line);
        }
    }

    /// White space and comments.
    fn skip_blanks(&mut self) -> Result<()> {
        loop {
            self.rest = self.rest.trim_start();
            if self.eat("#") || self.eat("//") {
                self.take(self.rest.find('\n').unwrap_or(self.rest.len()));
            } else if self.eat("/*") {
                self.take(self.rest.find("*/").ok_or_else(|| anyhow!("a comment is never closed"))? + 2);
            } else {
                return Ok(());
            }
        }
    }

    fn word(&mut self) -> &'a str {
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && !"_-+.".contains(c));
        self.take(end.unwrap_or(self.rest.len()))
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        taken
    }
}

/// A boolean or a number. As in Go, `0x10` is 16 and `010` is 8.
fn literal(word: &str) -> Option<Value> {
    if let Some(digits) = word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")) {
        return i64::from_str_radix(digits, 16).ok().map(Value::from);
    }
    if word.starts_with('0') && word.bytes().all(|byte| byte.is_ascii_digit()) {
        return i64::from_str_radix(word, 8).ok().map(Value::from);
    }
    serde_json::from_str(word).ok().filter(|value: &Value| !value.is_null())
}
