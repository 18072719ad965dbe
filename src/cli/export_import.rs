//! `ironkeeper export`, `import` and `accept-loss`.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use jute::{Epoch, Zxid};
use rustix::process::geteuid;
use tracing::{info, warn};

use super::exit::{ExitError, bad_configuration, bad_data};
use super::flags::IdleFlag;
use super::settings::ZooCfg;
use crate::config::Config;
use crate::interop::{self, RestoreOptions, Source};
use crate::{store, tree};

#[derive(clap::Args)]
pub struct ExportOptions {
    #[command(flatten)]
    config: ZooCfg,

    /// Write a copy into this empty directory instead. The server may be running
    #[arg(long, value_name = "DIRECTORY")]
    to: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ImportOptions {
    #[command(flatten)]
    config: ZooCfg,

    /// A snapshot file, or a data directory of Java's or ours. It is only read
    source: PathBuf,

    /// The source's dataLogDir, if it had one
    #[arg(long, value_name = "DIRECTORY")]
    log_dir: Option<PathBuf>,

    /// Give up the data that the server has
    #[arg(long)]
    replace: bool,

    /// The epoch to begin. An ensemble needs the same one on every member
    #[arg(long)]
    epoch: Option<i32>,

    /// Take a snapshot that Java wrote during writes, though it mixes earlier and later states
    #[arg(long)]
    allow_fuzzy: bool,
}

impl ImportOptions {
    pub fn idle_flags(&self) -> Vec<IdleFlag> {
        let (flag, source) = match self.source.metadata() {
            Ok(it) if it.is_dir() => ("allow-fuzzy", "a directory, whose logs make the tree exact"),
            Ok(_) => ("log-dir", "a file, but only to a data directory"),
            Err(_) => return Vec::new(),
        };
        vec![(flag, source.into())]
    }
}

pub fn export(options: &ExportOptions) -> Result<(), ExitError> {
    let config = options.config.load()?;
    if let Some(directory) = &options.to {
        let zxid = interop::export_copy(&config, directory).map_err(bad_data)?;
        info!(%zxid, ?directory, "wrote a copy that Java ZooKeeper can use as its dataDir");
        return Ok(());
    }
    refuse_root(&config)?;
    match interop::export(&config).map_err(bad_data)? {
        Some(zxid) => info!(%zxid, "exported: Java ZooKeeper can start with this zoo.cfg"),
        None => info!("Java ZooKeeper has the data already, and can start with this zoo.cfg"),
    }
    Ok(())
}

pub fn import(options: &ImportOptions) -> Result<(), ExitError> {
    let config = options.config.load()?;
    refuse_root(&config)?;
    let restore = RestoreOptions {
        replace: options.replace,
        epoch: options.epoch.map(Epoch),
        allow_fuzzy: options.allow_fuzzy,
        stands_alone: config.ensemble.is_none(),
    };
    let zxid = Source::at(&options.source, options.log_dir.as_deref(), &config)
        .and_then(|source| interop::restore(&config, &source, &restore))
        .map_err(bad_data)?;
    info!(epoch = %zxid.epoch(), %zxid, "imported: the server can start");
    Ok(())
}

/// The server could not open what root writes into its directories, unless it runs as root too.
fn refuse_root(config: &Config) -> Result<(), ExitError> {
    let storage = &config.storage;
    let directories = [
        storage.data_log_dir.join(store::LOG),
        storage.data_dir.clone(),
    ];
    let mut owners = directories
        .iter()
        .filter_map(|it| Some((it, it.metadata().ok()?.uid())));
    match owners.next() {
        Some((directory, owner @ 1..)) if geteuid().is_root() => Err(bad_configuration(anyhow!(
            "{}: it belongs to user {owner}, who could not open files that root writes. Run this as that user",
            directory.display()
        ))),
        _ => Ok(()),
    }
}

/// A restore from the member's own data: clients may have seen writes and locks that are lost.
pub fn accept_loss(options: &ZooCfg) -> Result<(), ExitError> {
    let config = options.load()?;
    refuse_root(&config)?;
    let restore = RestoreOptions {
        replace: true,
        epoch: None,
        allow_fuzzy: false,
        stands_alone: true,
    };
    let recover = || {
        let directory = config.storage.data_dir.display();
        let source = Source::of_server(&config.storage)?;
        let source = source.with_context(|| format!("{directory}: it holds no data"))?;
        let last = tree::stored_zxid(&*source.contents(&config)?.tree)?;
        ensure!(
            last > Zxid::ZERO,
            "{directory}: it holds no data. Run this on a member that has some"
        );
        interop::restore(&config, &source, &restore)?;
        Ok(last)
    };
    let last = recover().map_err(bad_data)?;
    warn!(
        "this member's data is now the ensemble's. Any write after zxid {last} is lost, though it \
         may have been acknowledged, and every session has ended. Start this member, and then the others"
    );
    Ok(())
}
