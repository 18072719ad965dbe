//! `ironkeeper move-leader` and `ironkeeper drain`.

use std::io::{self, Write};

use tokio::runtime;

use super::exit::ExitError;
use super::settings::ZooCfg;
use crate::admin::control::{self, Request};

#[derive(clap::Args)]
pub struct MoveOptions {
    #[command(flatten)]
    server: ZooCfg,

    /// The member that is to lead. Without it: a follower that has caught up
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(i64).range(0..))]
    to: Option<i64>,
}

#[derive(clap::Args)]
pub struct DrainOptions {
    #[command(flatten)]
    server: ZooCfg,

    /// Close the connections evenly over this time
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    over: u16,

    /// Take clients again
    #[arg(long, conflicts_with = "over")]
    undo: bool,
}

pub fn move_leader(options: &MoveOptions) -> Result<(), ExitError> {
    run(&options.server, &Request::MoveLeader { to: options.to })
}

pub fn drain(options: &DrainOptions) -> Result<(), ExitError> {
    let request = match options.undo {
        true => Request::UndoDrain,
        false => Request::Drain {
            seconds: options.over,
        },
    };
    run(&options.server, &request)
}

fn run(server: &ZooCfg, request: &Request) -> Result<(), ExitError> {
    let config = server.load()?;
    let runtime = runtime::Builder::new_current_thread().enable_io().build()?;
    let outcome = runtime.block_on(control::ask(&config, request))?;
    Ok(writeln!(io::stdout(), "{outcome}")?)
}
