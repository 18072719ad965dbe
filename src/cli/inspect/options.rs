//! The command line of `ironkeeper inspect`.

use std::num::ParseIntError;
use std::path::PathBuf;

use clap::ValueEnum;
use jute::Zxid;

use crate::cli::flags::IdleFlag;
use crate::cli::history::Moment;
use crate::cli::settings::Defines;
use crate::cli::source::is_config;
use crate::cli::target::parse_path;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub defines: Defines,

    /// A file that ends in .cfg or .properties, a data directory, a snapshot, or one of Java's logs
    pub source: PathBuf,

    #[arg(default_value = "summary")]
    pub view: Listing,

    /// The dataLogDir that goes with a data directory
    #[arg(long, value_name = "DIRECTORY")]
    pub log_dir: Option<PathBuf>,

    /// Show it as it was: at a zxid, before:ZXID, a time, or an age such as 10m
    #[arg(long, value_name = "WHEN", value_parser = Moment::parse)]
    pub at: Option<Moment>,

    /// Print JSON
    #[arg(long)]
    pub json: bool,

    /// For tree and log: show the nodes' data too
    #[arg(long)]
    pub data: bool,

    /// For tree, largest and log: keep to this subtree
    #[arg(long, default_value = "/", value_parser = parse_path)]
    pub path: String,

    /// For tree and largest: how many levels below --path to show [default: 3 for largest, all for tree]
    #[arg(long)]
    pub depth: Option<usize>,

    /// For largest: how many subtrees to show
    #[arg(long, default_value_t = 20)]
    pub top: usize,

    /// For log: begin at this zxid, such as 0x100000001
    #[arg(long, value_name = "ZXID", default_value = "0", value_parser = parse_zxid)]
    pub from: Zxid,
}

impl Options {
    pub fn idle_flags(&self) -> Vec<IdleFlag> {
        let view = self.view.to_possible_value().expect("no view is hidden");
        let view = view.get_name();
        let views_of = [
            ("path", "tree, largest, log"),
            ("depth", "tree, largest"),
            ("data", "tree, log"),
            ("top", "largest"),
            ("from", "log"),
        ];
        let idle = (views_of.into_iter())
            .filter(|(_, views)| !views.split(", ").any(|it| it == view))
            .map(|(flag, views)| (flag, format!("the view {view}, but only to {views}")));
        let is_file = is_config(&self.source) || self.source.is_file();
        let log_dir = is_file.then(|| ("log-dir", "a file, but only to a data directory".into()));
        idle.chain(log_dir).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Listing {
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
