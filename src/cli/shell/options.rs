//! The command line of `ironkeeper cli`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::value_parser;

/// zkCli writes these with one dash. Each comes with whether it takes a value.
const ZKCLI_FLAGS: [(&str, bool); 4] = [
    ("server", true),
    ("timeout", true),
    ("client-configuration", true),
    ("waitforconnection", false),
];
const OTHERS_WITH_VALUE: [&str; 3] = ["--log-format", "--log-level", "-D"];

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = format!(
        "zkCli's flags work with one dash too: -server, -timeout, -client-configuration and \
         -waitforconnection.\n\nThe commands are zkCli's. {}",
        super::table::OWN_USAGE
    )
)]
pub struct Options {
    /// The servers to choose from, and a node to see as the root
    #[arg(
        long,
        value_name = "HOST:PORT[,...][/CHROOT]",
        default_value = "localhost:2181"
    )]
    pub server: String,

    /// The session's timeout
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 30_000)]
    #[arg(value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    pub timeout: u32,

    /// Take a read-only server if none has a quorum
    #[arg(short = 'r')]
    pub read_only: bool,

    /// Java's client properties, such as those for TLS and SASL
    #[arg(long, value_name = "FILE")]
    pub client_configuration: Option<PathBuf>,

    /// Wait up to the timeout for a session before the first command, and fail without one
    #[arg(long = "waitforconnection")]
    pub waits_for_connection: bool,

    /// A client property. CLIENT_JVMFLAGS and JVMFLAGS are read too
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    pub defines: Vec<String>,

    /// Print one JSON object on a line for each command and each event
    #[arg(long)]
    pub json: bool,

    /// One of zkCli's commands, or `watch PATH`. Without it, commands come from standard input
    #[arg(trailing_var_arg = true)]
    pub command: Vec<String>,
}

/// Gives zkCli's flags the second dash that clap wants. Other subcommands' arguments stay.
pub fn with_long_flags(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let (mut rest, mut is_in_shell) = (arguments.iter_mut().skip(1), false);
    while let Some(argument) = rest.next() {
        let text = argument.to_string_lossy().into_owned();
        let is_named = |(name, _): &(&str, _)| *name == text.trim_start_matches('-');
        let takes_value = match ZKCLI_FLAGS.into_iter().find(is_named) {
            _ if text == "cli" && !is_in_shell => {
                is_in_shell = true;
                false
            }
            _ if !text.starts_with('-') => break,
            Some((name, takes_value)) if is_in_shell => {
                *argument = format!("--{name}").into();
                takes_value
            }
            _ => OTHERS_WITH_VALUE.contains(&&*text),
        };
        if takes_value {
            rest.next();
        }
    }
    arguments
}
