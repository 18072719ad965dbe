//! `ironkeeper diff`.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};

use super::exit::{ExitError, TREES_DIFFER, bad_data};
use super::history::{Moment, Past};
use super::output::Output;
use super::rows::{RowWriter, old_and_new, print_rows};
use super::settings::Defines;
use super::source;
use super::target::parse_path;
use crate::tree::Subtree;
use crate::tree::undo::pairs;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    defines: Defines,

    /// The old side: a file that ends in .cfg or .properties, a data directory, or a snapshot
    source: PathBuf,

    /// The new side [default: SOURCE]
    #[arg(required_unless_present = "from")]
    other: Option<PathBuf>,

    /// The dataLogDir that goes with SOURCE, if that is a data directory
    #[arg(long, value_name = "DIRECTORY")]
    log_dir: Option<PathBuf>,

    /// The old side's moment: a zxid, a time, or an age such as 10m [default: now]
    #[arg(long, alias = "at", value_name = "WHEN", value_parser = Moment::parse)]
    from: Option<Moment>,

    /// The new side's moment [default: now]
    #[arg(long, value_name = "WHEN", value_parser = Moment::parse)]
    to: Option<Moment>,

    /// Keep to this subtree
    #[arg(long, default_value = "/", value_parser = parse_path)]
    path: String,

    /// How many levels below --path to compare [default: all]
    #[arg(long)]
    depth: Option<usize>,

    /// Leave out the nodes' data
    #[arg(long)]
    no_data: bool,

    /// Exit with 7 if anything differs
    #[arg(long)]
    exit_code: bool,

    #[command(flatten)]
    output: Output,
}

pub fn run(options: &Options) -> Result<(), ExitError> {
    let (root, depth) = (options.path.clone(), options.depth);
    let subtree = Subtree { root, depth };
    let open = |path: &Path, moment: Option<Moment>| {
        let log_dir = options
            .log_dir
            .as_deref()
            .filter(|_| path == options.source);
        let (source, config) = source::open(path, log_dir, &options.defines)?;
        let past = Past::at(&source, &config, moment.unwrap_or(Moment::Now));
        let mut past = past.map_err(bad_data)?;
        past.rewind(&subtree).map_err(bad_data)?;
        Ok::<_, ExitError>(past)
    };
    let old = open(&options.source, options.from)?;
    let new = open(
        options.other.as_ref().unwrap_or(&options.source),
        options.to,
    )?;
    let mut differs = false;
    let compare = |rows: &mut RowWriter| {
        let roots = old
            .tree
            .node(&subtree.root)?
            .or(new.tree.node(&subtree.root)?);
        ensure!(
            roots.is_some(),
            "neither side has a node {:?}",
            subtree.root
        );
        for pair in pairs(old.tree.nodes(&subtree), new.tree.nodes(&subtree)) {
            let (path, old, new) = pair?;
            let change = match (&old, &new) {
                (Some(old), Some(new)) if old.has_contents_of(new) => continue,
                (Some(_), Some(_)) => "changed",
                (Some(_), None) => "removed",
                (None, _) => "added",
            };
            differs = true;
            let mut row = vec![("change", change.into()), ("path", path.into())];
            row.extend(old_and_new(
                old.as_ref(),
                new.as_ref(),
                false,
                !options.no_data,
            ));
            rows.add(&row)?;
        }
        Ok(rows.finish()?)
    };
    print_rows(options.output.json, compare).map_err(bad_data)?;
    match differs && options.exit_code {
        true => Err(ExitError(TREES_DIFFER, anyhow!("the two sides differ"))),
        false => Ok(()),
    }
}
