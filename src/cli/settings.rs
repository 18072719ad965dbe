//! The arguments that say where a subcommand's configuration comes from.

use std::path::{Path, PathBuf};

use tracing::warn;

use super::exit::{ExitError, bad_configuration};
use crate::config::{self, Config, ConfigSource, LoadedConfig};

#[derive(clap::Args)]
pub struct Defines {
    /// A setting, as Java takes it. SERVER_JVMFLAGS and JVMFLAGS are read too
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    pub defines: Vec<String>,
}

#[derive(clap::Args)]
pub struct ZooCfg {
    #[command(flatten)]
    pub defines: Defines,

    pub zoo_cfg: PathBuf,
}

impl Defines {
    pub fn load(&self, zoo_cfg: Option<&Path>) -> Result<LoadedConfig, ExitError> {
        config::load(zoo_cfg, &self.defines, &jvm_flags()).map_err(bad_configuration)
    }

    /// For a command that leaves the file's notices to `serve` and `check`. Only those about its own
    /// `-D` options are logged.
    pub fn load_config(&self, zoo_cfg: Option<&Path>) -> Result<Config, ExitError> {
        let loaded = self.load(zoo_cfg)?;
        let origin = ConfigSource::CommandLine.to_string();
        let own = loaded.notices.iter().filter(|it| it.starts_with(&origin));
        own.for_each(|notice| warn!("{notice}"));
        Ok(loaded.config)
    }
}

impl ZooCfg {
    pub fn load(&self) -> Result<Config, ExitError> {
        self.defines.load_config(Some(&self.zoo_cfg))
    }

    /// A server that runs without a zoo.cfg is named by its data directory.
    pub fn load_or_default(&self) -> Result<Config, ExitError> {
        if !self.zoo_cfg.is_dir() {
            return self.load();
        }
        let mut config = self.defines.load_config(None)?;
        config.storage.data_dir.clone_from(&self.zoo_cfg);
        config.storage.data_log_dir.clone_from(&self.zoo_cfg);
        Ok(config)
    }
}

pub fn jvm_flags() -> Vec<String> {
    config::jvm_options("SERVER_JVMFLAGS", variable)
}

pub fn client_jvm_flags() -> Vec<String> {
    config::jvm_options("CLIENT_JVMFLAGS", variable)
}

fn variable(name: &str) -> String {
    let value = std::env::var_os(name).unwrap_or_default();
    value.to_string_lossy().into_owned()
}
