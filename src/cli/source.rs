//! The files that a command reads: a server's, by its zoo.cfg, or a data directory, snapshot or log.

use std::path::Path;

use anyhow::{Context, anyhow};

use super::exit::{ExitError, bad_configuration, bad_data};
use super::settings::Defines;
use crate::config::Config;
use crate::interop::Source;

pub fn is_config(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    ending == "cfg" || ending == "properties"
}

pub fn open(
    path: &Path,
    log_dir: Option<&Path>,
    defines: &Defines,
) -> Result<(Source, Config), ExitError> {
    let config = defines.load_config(is_config(path).then_some(path))?;
    if is_config(path) && log_dir.is_some() {
        return Err(bad_configuration(anyhow!(
            "--log-dir applies only to a data directory"
        )));
    }
    let empty = || format!("{}: it holds no data", config.storage.data_dir.display());
    let source = match is_config(path) {
        true => Source::of_server(&config.storage).and_then(|it| it.with_context(empty)),
        false => Source::at(path, log_dir, &config),
    };
    Ok((source.map_err(bad_data)?, config))
}
