//! Prints records as they come: a line each, as `key=value` pairs or in a JSON array.

use std::fmt::Display;
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use jute::Buffer;
use serde_json::Value;

pub type Row = Vec<(&'static str, Value)>;

pub struct Rows<'a> {
    out: &'a mut dyn Write,
    json: bool,
    is_first: bool,
}

impl<'a> Rows<'a> {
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

    /// In place of a list.
    pub fn only(self, row: &Row) -> io::Result<()> {
        let shown = if self.json {
            object(row)
        } else {
            text(row, "\n")
        };
        writeln!(self.out, "{shown}")?;
        self.out.flush()
    }
}

fn object(row: &Row) -> String {
    let fields = row.iter().map(|(key, value)| format!("\"{key}\":{value}"));
    format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
}

fn text(row: &Row, separator: &str) -> String {
    let fields = row
        .iter()
        .map(|(key, value)| format!("{key}={}", plain(value)));
    fields.collect::<Vec<_>>().join(separator)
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
        Value::Object(fields) => {
            let fields = fields
                .iter()
                .map(|(key, it)| format!("{key}={}", plain(it)));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(" "))
        }
        other => other.to_string(),
    }
}

/// For zxids and sessions, which are too long for the numbers of most JSON readers.
pub fn shown(value: impl Display) -> Value {
    value.to_string().into()
}

pub fn data_field(data: Buffer) -> (&'static str, Value) {
    match data
        .map(|bytes| str::from_utf8(bytes).or(Err(bytes)))
        .transpose()
    {
        Ok(text) => ("data", text.into()),
        Err(bytes) => ("data_base64", BASE64_STANDARD.encode(bytes).into()),
    }
}
