//! Gathers the settings from their sources, and has them sorted and assembled.

use std::path::Path;

use super::assemble::assemble;
use super::ensemble::ConfigFiles;
use super::settings::{IgnoredEntry, Settings};
use super::sources::{self, ConfigEntry, ConfigSource};
use super::{Config, ConfigError, jvm};

#[derive(Debug)]
pub struct LoadedConfig {
    pub config: Config,
    /// What the operator should be told, a line each.
    pub notices: Vec<String>,
}

/// `defines` are the command line's `key=value` pairs, and `jvm_flags` the JVM's options, one each.
pub fn load(
    file: Option<&Path>,
    defines: &[String],
    jvm_flags: &[String],
) -> Result<LoadedConfig, ConfigError> {
    let entries = read_entries(file, defines, jvm_flags)?;
    match file {
        Some(_) => load_entries(entries, file),
        None => load_without_file(entries),
    }
}

/// `dataDir` or `dataLogDir`, as the file has it.
pub fn directory_in(file: &Path, key: &str) -> Result<String, ConfigError> {
    let settings = Settings::sort(sources::read_file(file)?, Some(file));
    let entry = settings.get(key).or_else(|_| settings.get("dataDir"))?;
    entry.non_empty().map(str::to_owned)
}

/// All that can be said of a configuration, where [`load`] stops at the first fault.
pub struct ConfigReview {
    pub faults: Vec<ConfigError>,
    pub notices: Vec<String>,
    /// The configuration as it would be without the refused settings.
    pub config: Option<Config>,
}

pub fn review(file: &Path, defines: &[String], jvm_flags: &[String]) -> ConfigReview {
    let zoo_cfg = Some(file);
    match read_entries(zoo_cfg, defines, jvm_flags) {
        Ok(entries) => review_entries(entries, ConfigFiles { zoo_cfg, id: None }),
        Err(fault) => ConfigReview {
            faults: vec![fault],
            notices: Vec::new(),
            config: None,
        },
    }
}

fn review_entries(entries: Vec<ConfigEntry>, config_files: ConfigFiles) -> ConfigReview {
    let mut sorted = Settings::sort(entries, config_files.zoo_cfg);
    // Only the code that reads a value knows its range, so each bad one costs another round.
    loop {
        let mut settings = sorted.clone();
        let config = match assemble(&mut settings, config_files) {
            Ok(config) => Some(config),
            Err(fault) if sorted.pass_over(&fault) => continue,
            Err(fault) => {
                settings.refusals.push(fault);
                None
            }
        };
        // An early fault leaves the ignored entries unjudged, and one of them may be its cause.
        for IgnoredEntry { entry, cause, .. } in std::mem::take(&mut settings.ignored) {
            settings.note_no_effect(&entry, &cause);
        }
        return ConfigReview {
            faults: settings.refusals,
            notices: settings.notices,
            config,
        };
    }
}

impl ConfigReview {
    fn finish(self) -> Result<LoadedConfig, ConfigError> {
        let notices = self.notices;
        match (self.faults.into_iter().next(), self.config) {
            (None, Some(config)) => Ok(LoadedConfig { config, notices }),
            (fault, _) => Err(fault.expect("only a fault leaves no configuration")),
        }
    }
}

/// As in Java, the last entry for a key wins, and the file comes last.
fn read_entries(
    file: Option<&Path>,
    defines: &[String],
    jvm_flags: &[String],
) -> Result<Vec<ConfigEntry>, ConfigError> {
    let mut entries = jvm::entries(jvm_flags)?;
    entries.extend(sources::command_line(defines));
    if let Some(file) = file {
        entries.extend(sources::read_file(file)?);
    }
    Ok(entries)
}

fn load_entries(
    entries: Vec<ConfigEntry>,
    zoo_cfg: Option<&Path>,
) -> Result<LoadedConfig, ConfigError> {
    let config_files = ConfigFiles { zoo_cfg, id: None };
    review_entries(entries, config_files).finish()
}

fn load_without_file(defines: Vec<ConfigEntry>) -> Result<LoadedConfig, ConfigError> {
    let entries = sources::built_in().chain(defines).collect();
    let mut loaded = load_entries(entries, None)?;
    let config = &loaded.config;
    if config.ensemble.is_some() && config.rules.reconfig {
        let cause = "reconfigEnabled: it needs a zoo.cfg, to keep the membership in";
        return Err(ConfigError::new(&ConfigSource::CommandLine, cause));
    }
    let metrics = config.admin.metrics.map(|address| address.to_string());
    let notice = format!(
        "no zoo.cfg was given: clients on {}, data in {:?}, metrics on {}, words {}",
        config.clients.first_address(),
        config.storage.data_dir,
        metrics.as_deref().unwrap_or("no port"),
        config.admin.words.join(",").escape_debug(),
    );
    loaded.notices.insert(0, notice);
    Ok(loaded)
}

/// Settings without files, for the unit tests and the simulator.
impl Config {
    /// Unless the text says otherwise, data is in `data` and the system picks the client port.
    pub fn for_tests(zoo_cfg_text: &str) -> Self {
        Self::in_memory(None, zoo_cfg_text)
    }

    /// A member of an ensemble, with no files. `-D` settings may be written like the others.
    pub fn for_member(id: i64, zoo_cfg_text: &str) -> Self {
        let text = format!("initLimit=10\nsyncLimit=5\n{zoo_cfg_text}");
        Self::in_memory(Some(jute::ServerId(id)), &text)
    }

    fn in_memory(id: Option<jute::ServerId>, zoo_cfg_text: &str) -> Self {
        let text = format!("dataDir=data\nclientPort=0\n{zoo_cfg_text}");
        sources::parse_file(Path::new("zoo.cfg"), &text)
            .and_then(|it| review_entries(it, ConfigFiles { zoo_cfg: None, id }).finish())
            .unwrap_or_else(|error| panic!("{error}"))
            .config
    }
}
