//! The subcommands.

mod bench;
mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a server in the foreground
    Serve(serve::Options),
    /// Measure the throughput and latency of any ZooKeeper server, checking every reply
    Bench(bench::Options),
}

pub fn run() -> ExitCode {
    match Arguments::parse().command {
        Command::Serve(options) => serve::run(&options),
        Command::Bench(options) => bench::run(&options),
    }
}
