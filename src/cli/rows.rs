//! Prints records as they come: a line each, as `key=value` pairs or in a JSON array.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use jute::{AclEntry, Buffer};
use serde_json::Value;

use super::output::is_reader_gone;
use crate::tree::{Lifetime, NodeImage, spell_without_hash};

pub type Row = Vec<(&'static str, Value)>;

pub struct RowWriter<'a> {
    out: &'a mut dyn Write,
    json: bool,
    is_first: bool,
}

pub fn print_rows(
    json: bool,
    print: impl FnOnce(&mut RowWriter) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut rows = RowWriter {
        out: &mut BufWriter::new(io::stdout().lock()),
        json,
        is_first: true,
    };
    match print(&mut rows) {
        Err(cause) if cause.downcast_ref().is_some_and(is_reader_gone) => Ok(()),
        printed => printed,
    }
}

impl RowWriter<'_> {
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    pub fn add(&mut self, row: &Row) -> io::Result<()> {
        if !self.json {
            return writeln!(self.out, "{}", text(row, " "));
        }
        let before = if self.is_first { "[" } else { "," };
        self.is_first = false;
        write!(self.out, "{before}\n{}", object(row))
    }

    pub fn finish(&mut self) -> io::Result<()> {
        if self.json {
            writeln!(self.out, "{}]", if self.is_first { "[" } else { "\n" })?;
        }
        self.out.flush()
    }

    /// Prints one record in place of a list.
    pub fn only(&mut self, row: &Row) -> io::Result<()> {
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

pub fn acl(entries: &[AclEntry]) -> Value {
    entries.iter().map(spell_without_hash).collect()
}

/// The fields in which two states of a node differ. With `is_set`, the data is among them anyway.
pub fn old_and_new(
    old: Option<&NodeImage>,
    new: Option<&NodeImage>,
    is_set: bool,
    with_data: bool,
) -> Row {
    let differ = |is_same: fn(&NodeImage, &NodeImage) -> bool| {
        !old.zip(new).is_some_and(|(old, new)| is_same(old, new))
    };
    let has_data = is_set || differ(|old, new| old.data == new.data);
    let has_acl = differ(|old, new| old.has_acl_of(new) && old.stat.aversion == new.stat.aversion);
    let has_kind = differ(|old, new| old.lifetime() == new.lifetime());
    #[rustfmt::skip]
    let sides = [
        (old, ["old_version", "old_data", "old_data_base64", "old_acl", "old_kind"]),
        (new, ["new_version", "new_data", "new_data_base64", "new_acl", "new_kind"]),
    ];
    let mut row = Row::new();
    for (node, [version, text, base64, acl_key, kind_key]) in sides {
        let Some(node) = node else { continue };
        row.extend(has_data.then(|| (version, node.stat.version.into())));
        if has_data && with_data {
            let (key, value) = data_field(node.data.as_deref());
            row.push((if key == "data" { text } else { base64 }, value));
        }
        row.extend(has_acl.then(|| (acl_key, acl(&node.acl_entries()))));
        row.extend(has_kind.then(|| (kind_key, kind(node.lifetime()))));
    }
    row
}

fn kind(lifetime: Lifetime) -> Value {
    match lifetime {
        Lifetime::Persistent => "persistent".into(),
        Lifetime::Ephemeral(session) => format!("ephemeral:{session}").into(),
        Lifetime::Container => "container".into(),
        Lifetime::Ttl { ms } => format!("ttl:{ms}").into(),
    }
}
