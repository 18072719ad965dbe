//! The subcommands.

mod backup;
mod ban;
mod check;
mod cluster;
mod credentials;
mod diff;
mod exit;
mod export_import;
mod flags;
pub mod history;
mod inspect;
mod logging;
mod maintenance;
mod manual;
mod member;
pub mod output;
mod reload;
mod restore;
mod rows;
mod serve;
mod session;
mod settings;
pub mod shell;
mod source;
mod status;
mod target;
mod top;
mod verify;

use std::env;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{error, warn};

use crate::bench;
use exit::ExitError;
use settings::ZooCfg;

#[derive(Parser)]
#[command(version, long_version = crate::admin::VERSION, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    logging: logging::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Run a server in the foreground. It converts Java ZooKeeper's data if it finds that
    Serve(serve::Options),
    /// Ask a server how it is. The exit code is 0 if it serves
    Status(status::Options),
    #[command(hide = true)]
    Setting(status::SettingOptions),
    /// List, add or remove the members of an ensemble
    #[command(subcommand)]
    Member(member::Command),
    /// Find out who holds a session or a lock, or end a session
    #[command(subcommand)]
    Session(session::Command),
    /// Keep an address off every member's client ports for a time
    Ban(ban::BanOptions),
    /// Let a banned address connect again
    Unban(ban::UnbanOptions),
    /// Show the busiest sessions, addresses and paths of the ensemble, and its slowest requests
    Top(top::Options),
    /// Hand the leadership to another member, unnoticed by clients
    MoveLeader(maintenance::MoveOptions),
    /// Ready a member for maintenance: it gives up leading, and lets its clients go
    Drain(maintenance::DrainOptions),
    /// Apply the log level, limits, whitelists and cache size from a running server's files
    Reload(reload::Options),
    /// Write a checked snapshot of a running server into a directory, and delete its older ones
    Backup(backup::Options),
    /// Compare every member's tree as its disk has it, and name the paths that differ
    Verify(verify::Options),
    /// Say whether a configuration is valid and its data is whole, changing nothing
    Check(ZooCfg),
    /// Show the tree, the sessions or the log in our files or Java's, changing nothing
    Inspect(inspect::Options),
    /// Show who has changed a node or a subtree, when and how; or purge the history
    History(history::Options),
    /// Show what differs under a path, between two moments or two sources
    Diff(diff::Options),
    /// Put a subtree of the live ensemble back as it was, from the history or a backup
    Restore(restore::Options),
    /// Hand a stopped server's data to Java ZooKeeper
    Export(export_import::ExportOptions),
    /// Restore a stopped server from a snapshot or a data directory. It ends every session
    Import(export_import::ImportOptions),
    /// After a majority has lost its data: go on from this stopped member's. Acknowledged writes
    /// that it lacks are lost, and every session ends
    AcceptLoss(ZooCfg),
    /// Read and change nodes on any ZooKeeper server, with zkCli's flags and commands
    Cli(shell::Options),
    /// Measure the throughput and latency of any ZooKeeper server, checking every reply
    Bench(bench::Options),
    /// Print the script with which a shell completes these commands
    Completions(manual::CompletionsOptions),
    /// Print the man page
    Man(manual::ManOptions),
}

pub fn run() -> ExitCode {
    let Arguments { command, logging } = parse_arguments().unwrap_or_else(|error| error.exit());
    let set_level = logging::start(&logging);
    allow_all_open_files();
    let outcome = match command {
        Command::Serve(options) => serve::run(&options, set_level),
        Command::Status(options) => status::run(&options),
        Command::Setting(options) => status::print_setting(&options),
        Command::Member(command) => member::run(&command),
        Command::Session(command) => session::run(&command),
        Command::Ban(options) => ban::ban(&options),
        Command::Unban(options) => ban::unban(&options),
        Command::Top(options) => top::run(&options),
        Command::MoveLeader(options) => maintenance::move_leader(&options),
        Command::Drain(options) => maintenance::drain(&options),
        Command::Reload(options) => reload::run(&options),
        Command::Backup(options) => backup::run(&options),
        Command::Verify(options) => verify::run(&options),
        Command::Check(options) => return check::run(&options),
        Command::Inspect(options) => inspect::run(&options),
        Command::History(options) => history::run(&options),
        Command::Diff(options) => diff::run(&options),
        Command::Restore(options) => restore::run(&options),
        Command::Export(options) => export_import::export(&options),
        Command::Import(options) => export_import::import(&options),
        Command::AcceptLoss(options) => export_import::accept_loss(&options),
        Command::Cli(options) => match shell::run(&options) {
            Ok(code) => return code.into(),
            Err(error) => Err(error),
        },
        Command::Bench(options) => return bench::run(&options),
        Command::Completions(options) => manual::print_completions(&options, Arguments::command()),
        Command::Man(options) => manual::write_pages(&options, Arguments::command()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(ExitError(code, cause)) => {
            error!("{cause:#}");
            code.into()
        }
    }
}

fn parse_arguments() -> Result<Arguments, clap::Error> {
    let mut program = Arguments::command();
    let typed = shell::with_long_flags(env::args_os().collect());
    let matches = program.try_get_matches_from_mut(typed)?;
    let arguments = Arguments::from_arg_matches(&matches)?;
    let idle = match &arguments.command {
        Command::Inspect(options) => options.idle_flags(),
        Command::Import(options) => options.idle_flags(),
        Command::Bench(options) => [options.idle_flags(), flags::of_logging("bench")].concat(),
        Command::Completions(_) => flags::of_logging("completions"),
        Command::Man(_) => flags::of_logging("man"),
        _ => Vec::new(),
    };
    flags::refuse_idle(&mut program, &matches, &idle)?;
    Ok(arguments)
}

/// The JVM raises its own limit too, so deployments count on that.
fn allow_all_open_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limit = Rlimit {
        current: maximum,
        maximum,
    };
    if let Err(cause) = setrlimit(Resource::Nofile, limit) {
        warn!("cannot raise the limit on open files: {cause}");
    }
}
