//! `ironkeeper inspect`.

mod log;
mod nodes;
mod options;

use super::exit::{ExitError, bad_data};
use super::history::Past;
use super::rows::{RowWriter, print_rows};
use super::source;
use crate::config::Config;
use crate::interop::Source;
use crate::tree::Subtree;
use options::Listing;
pub use options::Options;

pub fn run(options: &Options) -> Result<(), ExitError> {
    let log_dir = options.log_dir.as_deref();
    let (source, config) = source::open(&options.source, log_dir, &options.defines)?;
    print_rows(options.json, |rows| show(&source, options, &config, rows)).map_err(bad_data)
}

fn show(
    source: &Source,
    options: &Options,
    config: &Config,
    rows: &mut RowWriter,
) -> anyhow::Result<()> {
    let subtree = Subtree {
        root: options.path.clone(),
        depth: options.depth.filter(|_| options.view == Listing::Tree),
    };
    let open = || {
        let mut past = match options.at {
            Some(moment) => Past::at(source, config, moment)?,
            None => Past::of_all(source, config)?,
        };
        past.rewind(&subtree)?;
        anyhow::Ok(past)
    };
    match options.view {
        Listing::Summary => return Ok(rows.only(&nodes::summary(source, &open()?)?)?),
        Listing::Tree => nodes::tree(&open()?.tree, &subtree, options, rows)?,
        Listing::Largest => nodes::largest(&open()?.tree, &subtree, options, rows)?,
        Listing::Sessions => nodes::sessions(&open()?.tree, rows)?,
        Listing::Log => log::show(source, options, config, rows)?,
    }
    Ok(rows.finish()?)
}
