//! How a command for a running server prints its answer: as text for people, or as JSON.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;

/// A longer cell pushes the rest of its own row aside, and widens no other.
const MAX_COLUMN_WIDTH: usize = 100;

#[derive(clap::Args)]
pub struct Output {
    /// Print the answer as JSON
    #[arg(long)]
    pub json: bool,
}

impl Output {
    /// A command keeps its own exit code when nobody reads what it prints.
    pub fn print(
        &self,
        answer: &impl Serialize,
        as_text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        unless_reader_is_gone(self.try_print(answer, as_text))
    }

    pub fn try_print(
        &self,
        answer: &impl Serialize,
        as_text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let out = &mut io::stdout().lock();
        match self.json {
            true => writeln!(out, "{}", serde_json::to_string(answer)?),
            false => as_text(out),
        }
    }
}

/// `head` and `less` end without reading all, which is no failure.
pub fn unless_reader_is_gone(printed: io::Result<()>) -> io::Result<()> {
    match printed {
        Err(cause) if is_reader_gone(&cause) => Ok(()),
        printed => printed,
    }
}

pub fn is_reader_gone(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::BrokenPipe
}

/// Aligned columns. The first row is the heading.
pub fn write_table<const N: usize>(
    out: &mut dyn Write,
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = rows.into_iter().map(|row| row.map(|it| printable(&it)));
    let rows = Vec::from_iter([heading.map(String::from)].into_iter().chain(rows));
    let width = |column: usize| rows.iter().map(|it| it[column].chars().count()).max();
    let widths: [_; N] =
        std::array::from_fn(|column| width(column).unwrap_or(0).min(MAX_COLUMN_WIDTH));
    for row in &rows {
        let cells = row.iter().zip(widths);
        let line = String::from_iter(cells.map(|(cell, width)| format!("{cell:width$}  ")));
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

/// Text that a client or another server has chosen must not steer the terminal.
pub fn printable(text: &str) -> String {
    escaped(text, &[])
}

/// Like [`printable`], but for text of several lines.
pub fn printable_lines(text: &str) -> String {
    escaped(&text.replace("\r\n", "\n"), &['\n', '\t'])
}

fn escaped(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        let breaks_or_reorders =
            matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match (letter.is_control() || breaks_or_reorders) && !kept.contains(&letter) {
            true => shown.extend(letter.escape_default()),
            false => shown.push(letter),
        }
    }
    shown
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |it| it.to_string())
}

/// The word by which JSON names a variant.
pub fn name_of(variant: impl Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(Value::String(name)) => name,
        _ => "-".into(),
    }
}
