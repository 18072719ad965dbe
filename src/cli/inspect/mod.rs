//! `ironkeeper inspect`.

mod log;
mod nodes;
mod rows;

use std::io::{self, BufWriter};
use std::num::ParseIntError;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use jute::Zxid;

use super::{Defines, Failure, bad_data};
use crate::config::Config;
use crate::interop::Source;
use rows::Rows;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    defines: Defines,

    /// A file that ends in .cfg or .properties, a data directory, a snapshot, or one of Java's logs
    source: PathBuf,

    #[arg(default_value = "summary")]
    view: View,

    /// The dataLogDir that goes with a data directory
    #[arg(long, value_name = "DIRECTORY")]
    log_dir: Option<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Show the nodes' data too
    #[arg(long)]
    data: bool,

    /// Keep to this subtree
    #[arg(long, default_value = "/", value_parser = parse_path)]
    path: String,

    /// How many levels below --path to show [default: 3 for largest, all for tree]
    #[arg(long)]
    depth: Option<usize>,

    /// How many of the largest subtrees to show
    #[arg(long, default_value_t = 20)]
    top: usize,

    /// Begin the log at this zxid, such as 0x100000001
    #[arg(long, value_name = "ZXID", default_value = "0", value_parser = parse_zxid)]
    from: Zxid,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum View {
    /// The zxid, epochs, digest and counts
    Summary,
    /// Each node, with its stat and ACL
    Tree,
    /// The subtrees with the most bytes of paths and data
    Largest,
    /// Each session, with its ephemeral nodes
    Sessions,
    /// Each transaction
    Log,
}

fn parse_zxid(text: &str) -> Result<Zxid, ParseIntError> {
    match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(hex) => i64::from_str_radix(hex, 16).map(Zxid),
        None => text.parse().map(Zxid),
    }
}

fn parse_path(text: &str) -> Result<String, &'static str> {
    let path = crate::tree::path::resolve(text.trim_end_matches('/'));
    let is_valid = crate::tree::path::is_valid(path);
    is_valid
        .then(|| path.into())
        .ok_or("expected a node's path, such as /brokers")
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let ending = options.source.extension().unwrap_or_default();
    let is_config = ending == "cfg" || ending == "properties";
    let zoo_cfg = is_config.then_some(&*options.source);
    let config = options.defines.load(zoo_cfg)?.config;
    let is_unread = |cause: &anyhow::Error| {
        let kind = cause.downcast_ref().map(io::Error::kind);
        kind == Some(io::ErrorKind::BrokenPipe)
    };
    match show(options, is_config, &config) {
        Err(cause) if !is_unread(&cause) => Err(bad_data(cause)),
        _ => Ok(()),
    }
}

fn show(options: &Options, is_config: bool, config: &Config) -> anyhow::Result<()> {
    let log_dir = options.log_dir.as_deref();
    let source = if is_config {
        ensure!(log_dir.is_none(), "--log-dir needs a directory to go with");
        let empty = || format!("{}: it holds no data", config.storage.data_dir.display());
        Source::of_server(&config.storage)?.with_context(empty)?
    } else {
        Source::at(&options.source, log_dir, config)?
    };
    let mut out = BufWriter::new(io::stdout().lock());
    let mut rows = Rows::new(&mut out, options.json);
    match options.view {
        View::Summary => return Ok(rows.only(&nodes::summary(&source, config)?)?),
        View::Tree => nodes::tree(&*source.contents(config)?.tree, options, &mut rows)?,
        View::Largest => nodes::largest(&*source.contents(config)?.tree, options, &mut rows)?,
        View::Sessions => nodes::sessions(&*source.contents(config)?.tree, &mut rows)?,
        View::Log => log::show(&source, options, config, &mut rows)?,
    }
    Ok(rows.finish()?)
}
