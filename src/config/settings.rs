//! Sorts what was written by the table: into values, notices or a refusal.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;

use super::sources::{Entry, Origin};
use super::table::{self, Place, Treatment};
use super::value::seems_commented;
use super::{ConfigError, Secret};

pub const POSITIVE: RangeInclusive<i64> = 1..=i32::MAX as i64;
pub const ZERO_OR_MORE: RangeInclusive<i64> = 0..=i32::MAX as i64;
const PROPERTY_PREFIX: &str = "zookeeper.";
const SECRET_WORDS: [&str; 3] = ["password", "secret", "superdigest"];

pub struct Settings {
    /// The accepted entries, by their names in the table.
    accepted: IndexMap<String, Entry>,
    /// Where a missing key belongs.
    pub home: Origin,
    pub notices: Vec<String>,
    pub written: Vec<Written>,
    /// Every `-D` option, whether it is a setting or not.
    pub properties: IndexMap<String, Secret>,
}

/// A setting as it may be shown to anyone.
#[derive(Debug, Clone)]
pub struct Written {
    pub key: String,
    pub value: String,
    pub is_in_file: bool,
}

impl Written {
    /// Only a setting that we honour is known to hold no secret.
    fn of(name: &str, entry: &Entry) -> Self {
        let lower_case = name.to_ascii_lowercase();
        let is_harmless = matches!(table::treatment(name), Some(Treatment::Honoured { .. }))
            && !SECRET_WORDS.iter().any(|word| lower_case.contains(word));
        Self {
            key: entry.key.clone(),
            value: if is_harmless { &entry.value } else { "***" }.to_owned(),
            is_in_file: matches!(entry.origin, Origin::File { .. }),
        }
    }
}

impl Settings {
    pub fn sort(entries: Vec<Entry>, file: Option<&Path>) -> Result<Self, ConfigError> {
        let (settings, refusals) = Self::sort_all(entries, file);
        refusals.into_iter().next().map_or(Ok(settings), Err)
    }

    /// Goes on past refusals. A later entry replaces an earlier one for the same setting.
    pub fn sort_all(entries: Vec<Entry>, file: Option<&Path>) -> (Self, Vec<ConfigError>) {
        let (mut notices, mut refusals) = (IndexMap::new(), Vec::new());
        let (mut latest, mut written) = (IndexMap::new(), Vec::new());
        let defines = entries
            .iter()
            .filter(|it| !matches!(it.origin, Origin::File { .. }));
        let defines = defines.filter(|it| !it.key.starts_with('-'));
        let properties = defines
            .map(|it| (it.key.clone(), Secret(it.value.clone())))
            .collect();
        for entry in entries {
            let place = place_of(&entry);
            let name = entry.key.strip_prefix(PROPERTY_PREFIX);
            let name = name.unwrap_or(&entry.key).to_owned();
            // A JVM option may have a secret in its key.
            written.extend((!name.starts_with('-')).then(|| Written::of(&name, &entry)));
            match table::treatment(&name) {
                // Without a file, -D is the only way to set anything.
                Some(Treatment::Honoured {
                    places, default, ..
                }) if file.is_some() && !places.contains(&place) => {
                    let ways = table::spellings(places, &name).join(" or ");
                    if table::is_for_security(&name) && !is_off(&entry.value, default.as_slice()) {
                        let cause =
                            format!("refused, because ZooKeeper would not read it: write {ways}");
                        refusals.push(entry.error(cause));
                        continue;
                    }
                    let remark = format!("has no effect, as in ZooKeeper: write {ways}");
                    notices.insert(entry.key.clone(), entry.notice(remark));
                }
                // Java gives a misplaced key no power to turn the proper one off.
                Some(Treatment::Refused { .. })
                    if matches!(place, Place::PrefixedFile | Place::BareProperty) =>
                {
                    latest.insert(format!("{place:?} {name}"), (name, entry));
                }
                _ => {
                    latest.insert(name.clone(), (name, entry));
                }
            }
        }

        let mut settings = Self {
            properties,
            accepted: IndexMap::new(),
            home: file.map_or(Origin::CommandLine, |path| Origin::file(path, None)),
            notices: notices.into_values().collect(),
            written,
        };
        let admit = |(name, entry)| settings.admit(name, entry).err();
        refusals.extend(latest.into_values().filter_map(admit));
        (settings, refusals)
    }

    fn admit(&mut self, name: String, entry: Entry) -> Result<(), ConfigError> {
        match table::treatment(&name) {
            None => self.note_no_effect(&entry, "no such setting is known"),
            Some(Treatment::NoEffect { reason }) => self.note_no_effect(&entry, reason),
            Some(Treatment::Refused { unless, reason }) if !is_off(&entry.value, unless) => {
                return Err(entry.error(format!("refused, because {reason}")));
            }
            Some(Treatment::Honoured { .. } | Treatment::Refused { .. }) => {
                if seems_commented(&entry.value) || entry.value.starts_with(['"', '\'']) {
                    let remark = "keeps its quotes or # comment in its value, as in ZooKeeper";
                    self.notices.push(entry.notice(remark));
                }
                self.accepted.insert(name, entry);
            }
        }
        Ok(())
    }

    pub fn note_no_effect(&mut self, entry: &Entry, reason: &str) {
        let notice = entry.notice(format!("has no effect: {reason}"));
        self.notices.push(notice);
    }

    /// What was written for a setting, or else the table's default.
    pub fn find(&self, name: &str) -> Option<Entry> {
        let Some(Treatment::Honoured { default, .. }) = table::treatment(name) else {
            panic!("{name} is read, but the table does not honour it");
        };
        let default = || default.map(|value| Entry::new(Origin::Default, name, value));
        self.accepted.get(name).cloned().or_else(default)
    }

    pub fn get(&self, name: &str) -> Result<Entry, ConfigError> {
        self.find(name).ok_or_else(|| self.missing(name))
    }

    /// An empty value counts as none.
    pub fn given(&self, name: &str) -> Option<Entry> {
        self.find(name).filter(|entry| !entry.value.is_empty())
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.given(name).map(|entry| entry.value.into())
    }

    /// A boolean whose misspelling must not pass for `false`.
    pub fn switch(&self, name: &str) -> Result<bool, ConfigError> {
        self.get(name)?.boolean()
    }

    pub fn missing(&self, name: &str) -> ConfigError {
        ConfigError::new(
            &self.home,
            format!("{name}: it must be set, in exactly this case"),
        )
    }

    /// The entries whose names begin with `prefix`, each with the rest of its name.
    pub fn family<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Entry)> {
        let member =
            move |(name, entry): (&'a String, _)| Some((name.strip_prefix(prefix)?, entry));
        self.accepted.iter().filter_map(member)
    }

    /// A boolean system property, which Java takes for false unless it is `true`.
    pub fn flag(&mut self, name: &str) -> Result<bool, ConfigError> {
        let entry = self.get(name)?;
        Ok(entry.boolean().unwrap_or_else(|_| {
            self.note_read_as(&entry, "false", "true");
            false
        }))
    }

    /// Whether the value is exactly `word`. Java takes anything else for `otherwise`.
    pub fn is(&mut self, name: &str, word: &str, otherwise: &str) -> Result<bool, ConfigError> {
        let entry = self.get(name)?;
        if entry.value != word && entry.value != otherwise {
            self.note_read_as(&entry, otherwise, word);
        }
        Ok(entry.value == word)
    }

    fn note_read_as(&mut self, entry: &Entry, taken: &str, other: &str) {
        let remark = format!("is read as {taken}, as in ZooKeeper: only {other} changes it");
        self.notices.push(entry.notice(remark));
    }
}

pub fn millis(
    settings: &Settings,
    name: &str,
    range: RangeInclusive<i64>,
) -> Result<Duration, ConfigError> {
    let count = settings.get(name)?.number(range)?;
    Ok(Duration::from_millis(count as u64))
}

/// A number below `least` stands for none.
pub fn optional(settings: &Settings, name: &str, least: i64) -> Result<Option<u64>, ConfigError> {
    let number = settings.get(name)?.number(-1..=i32::MAX.into())?;
    Ok((number >= least).then_some(number as u64))
}

fn place_of(entry: &Entry) -> Place {
    let in_file = matches!(entry.origin, Origin::File { .. });
    match (in_file, entry.key.starts_with(PROPERTY_PREFIX)) {
        (true, false) => Place::File,
        (true, true) => Place::PrefixedFile,
        (false, true) => Place::Property,
        (false, false) => Place::BareProperty,
    }
}

fn is_off(value: &str, off_values: &[&str]) -> bool {
    value.is_empty() || off_values.iter().any(|off| value.eq_ignore_ascii_case(off))
}
