//! Reads keys and values from where people write them, without judging them.

use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8, mem};
use java_properties::{LineContent, PropertiesIter};

use super::ConfigError;
use super::table::PROMETHEUS_PROVIDER;

/// Stands in for zoo.cfg when there is none.
const BUILT_IN: [(&str, &str); 9] = [
    ("dataDir", "./data"),
    ("clientPortAddress", "127.0.0.1"),
    ("clientPort", "2181"),
    ("metricsProvider.className", PROMETHEUS_PROVIDER),
    ("metricsProvider.httpHost", "127.0.0.1"),
    ("4lw.commands.whitelist", "ruok,srvr,mntr"),
    ("admin.enableServer", "false"),
    ("ironkeeper.treeBrowser", "true"),
    ("admin.serverAddress", "127.0.0.1"),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ConfigSource {
    Default,
    JvmFlags,
    CommandLine,
    File { path: PathBuf, line: Option<usize> },
}

impl ConfigSource {
    pub fn file(path: &Path, line: Option<usize>) -> Self {
        let path = path.to_owned();
        Self::File { path, line }
    }
}

impl Display for ConfigSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("the defaults"),
            Self::JvmFlags => f.write_str("the JVM's options, as in SERVER_JVMFLAGS or JVMFLAGS"),
            Self::CommandLine => f.write_str("the command line"),
            Self::File { path, line } => {
                write!(f, "{}", path.to_string_lossy().escape_debug())?;
                line.map_or(Ok(()), |line| write!(f, ":{line}"))
            }
        }
    }
}

/// A key as it was written. There is no `Debug`, since the value may be a secret.
#[derive(Clone)]
pub struct ConfigEntry {
    pub origin: ConfigSource,
    pub key: String,
    pub value: String,
}

impl ConfigEntry {
    pub fn new(origin: ConfigSource, key: &str, value: &str) -> Self {
        let (key, value) = (key.trim().to_owned(), value.trim().to_owned());
        Self { origin, key, value }
    }

    pub fn is_written(&self) -> bool {
        self.origin != ConfigSource::Default
    }

    pub fn from_pair(origin: ConfigSource, pair: &str) -> Self {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Self::new(origin, key, value)
    }

    pub fn error(&self, cause: impl Display) -> ConfigError {
        let key = self.key.escape_debug();
        ConfigError::new(&self.origin, format_args!("{key}: {cause}"))
    }

    pub fn notice(&self, remark: impl Display) -> String {
        format!("{}: {} {remark}", self.origin, self.key.escape_debug())
    }
}

pub fn built_in() -> impl Iterator<Item = ConfigEntry> {
    let entry = |(key, value)| ConfigEntry::new(ConfigSource::Default, key, value);
    BUILT_IN.into_iter().map(entry)
}

pub fn command_line(defines: &[String]) -> impl Iterator<Item = ConfigEntry> {
    let entry = |pair: &String| ConfigEntry::from_pair(ConfigSource::CommandLine, pair);
    defines.iter().map(entry)
}

pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let bytes = fs::read(path).map_err(|error| {
        let cause = format!("cannot be read: {error}");
        ConfigError::new(&ConfigSource::file(path, None), cause)
    })?;
    Ok(decode(&bytes))
}

/// Java reads ISO 8859-1, and so do we in a line that is not UTF-8.
pub fn decode(bytes: &[u8]) -> String {
    if Encoding::for_bom(bytes).is_some() {
        return UTF_8.decode(bytes).0.into_owned();
    }
    let lines = bytes.split_inclusive(|byte| b"\r\n".contains(byte));
    let text = |line| str::from_utf8(line).map_or_else(|_| mem::decode_latin1(line), Into::into);
    lines.map(text).collect()
}

pub fn read_file(path: &Path) -> Result<Vec<ConfigEntry>, ConfigError> {
    parse_file(path, &read_text(path)?)
}

pub fn parse_file(path: &Path, text: &str) -> Result<Vec<ConfigEntry>, ConfigError> {
    let mut entries = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
        let line = match line {
            Ok(line) => line,
            // The parser unescapes comments too, and so trips over `# C:\users`. Java does not.
            Err(error) if is_comment(text, error.line_number()) => continue,
            Err(error) => {
                let cause = "a \\u escape is malformed; write a backslash as \\\\";
                let origin = ConfigSource::file(path, error.line_number());
                return Err(ConfigError::new(&origin, cause));
            }
        };
        let origin = ConfigSource::file(path, Some(line.line_number()));
        if let LineContent::KVPair(key, value) = line.content() {
            [key, value]
                .iter()
                .try_for_each(|it| check_text(it, &origin))?;
            entries.push(ConfigEntry::new(origin, key, value));
        }
    }
    Ok(entries)
}

fn is_comment(text: &str, line_number: Option<usize>) -> bool {
    line_number
        .and_then(|number| text.lines().nth(number - 1))
        .is_some_and(|line| line.trim_start().starts_with(['#', '!']))
}

/// Refuses what [`decode`] could not read, and the zeros of UTF-16 that has no byte-order mark.
pub fn check_text(text: &str, origin: &ConfigSource) -> Result<(), ConfigError> {
    let cause = "this line is not UTF-8 text; save the file as UTF-8";
    match text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
        true => Err(ConfigError::new(origin, cause)),
        false => Ok(()),
    }
}
