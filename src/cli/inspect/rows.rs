//! Prints records as they come: a line each, as `key=value` pairs or in a JSON array.

use std::fmt::Display;
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use jute::Buffer;
use serde_json::Value;

pub type Row = Vec<(&'static str, Value)>;

pub struct RowWriter<'a> {
    out: &'a mut dyn Write,
    json: bool,
    is_first: bool,
}

impl<'a> RowWriter<'a> {
    pub fn new(out: &'a mut dyn Write, json: bool) -> Self {
        Self {
            out,
            json,
            is_first: true,
        }
    }

    pub fn add(&mut self, row: &Row) -> io::Result<()> {
        if !self.json {
            return writeln!(self.out, "{}", text(row, " "));
        }
        let before = if self.is_first { "[" } else { "," };
        self.is_first = false;
        write!(self.out, "{before}\n{}", object(row))
    }

    pub fn finish(self) -> io::Result<()> {
        if self.json {
            writeln!(self.out, "{}]", if self.is_first { "[" } else { "\n" })?;
        }
        self.out.flush()
    }

    /// Prints one record in place of a list.
    pub fn only(self, row: &Row) -> io::Result<()> {
        let line = if self.json {
            object(row)
        } else {
            text(row, "\n")
        };
        writeln!(self.out, "{line}")?;
        self.out.flush()
    }
}

fn object(row: &Row) -> String {
    let fields = row.iter().map(|(key, value)| format!("\"{key}\":{value}"));
    format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
}

fn text(row: &Row, separator: &str) -> String {
    pairs(row.iter().map(|(key, value)| (key, value)), separator)
}

fn pairs<'a>(fields: impl Iterator<Item = (impl Display, &'a Value)>, separator: &str) -> String {
    let pairs = fields.map(|(key, value)| format!("{key}={}", plain(value)));
    pairs.collect::<Vec<_>>().join(separator)
}

/// Text is quoted unless it is harmless to a terminal and to whoever splits the line.
fn plain(value: &Value) -> String {
    let is_bare = |byte: u8| byte.is_ascii_graphic() && !b"\"\\,[]{}".contains(&byte);
    match value {
        Value::String(text) if !text.is_empty() && text.bytes().all(is_bare) => text.clone(),
        Value::String(text) => format!("{text:?}"),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(plain).collect();
            format!("[{}]", items.join(","))
        }
        Value::Object(fields) => format!("{{{}}}", pairs(fields.iter(), " ")),
        other => other.to_string(),
    }
}

/// For zxids and sessions, which are too long for the numbers of most JSON readers.
pub fn as_text(value: impl Display) -> Value {
    value.to_string().into()
}

pub fn data_field(data: Buffer) -> (&'static str, Value) {
    let text = data.map(|bytes| str::from_utf8(bytes).or(Err(bytes)));
    match text.transpose() {
        Ok(text) => ("data", text.into()),
        Err(bytes) => ("data_base64", BASE64_STANDARD.encode(bytes).into()),
    }
}
