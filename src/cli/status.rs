//! `ironkeeper status`, and the hidden `setting`, which `zkServer.sh` asks for a directory.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::time::timeout;

use super::cluster;
use super::exit::{ExitError, bad_configuration};
use super::output::Output;
use super::settings::Defines;
use super::target::{Route, Target, block_on};
use crate::auth::tls::Tls;
use crate::client::{send_four_letter_word, split_address};
use crate::config;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(mut_arg("server", |it| it.required(false).default_value("127.0.0.1:2181")))]
#[command(mut_arg("json", |it| it.requires("cluster")))]
#[command(mut_arg("auth_file", |it| it.requires("cluster")))]
pub struct Options {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    defines: Defines,

    /// Show every member. The exit code is 0 if all are healthy, 5 if degraded and 6 if down
    #[arg(long, conflicts_with = "defines")]
    cluster: bool,

    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct SettingOptions {
    zoo_cfg: PathBuf,

    #[arg(value_parser = ["dataDir", "dataLogDir"])]
    key: String,
}

/// Reads only the one key, so that a server can be stopped whatever has become of its zoo.cfg.
pub fn print_setting(options: &SettingOptions) -> Result<(), ExitError> {
    let directory = config::directory_in(&options.zoo_cfg, &options.key);
    let directory = directory.map_err(bad_configuration)?;
    Ok(writeln!(io::stdout(), "{directory}")?)
}

pub fn run(options: &Options) -> Result<(), ExitError> {
    let route = options.target.route(options.cluster)?;
    if options.cluster {
        return cluster::run(&route, &options.output);
    }
    let (own_tls, config);
    let ((host, port), tls) = match &route {
        Route::ClientPort(..) if !options.defines.defines.is_empty() => {
            return Err(bad_configuration(anyhow!("-D applies only with ZOO_CFG")));
        }
        Route::ClientPort(address, credentials) => (split_address(address)?, credentials.tls()),
        Route::Host(server) if server.zoo_cfg.is_dir() => {
            let cause = anyhow!("a dataDir names no client port. Give ZOO_CFG, or add --cluster");
            return Err(bad_configuration(cause));
        }
        Route::Host(server) => {
            config = options.defines.load(Some(&server.zoo_cfg))?.config;
            let (clients, tls) = (&config.clients, config.security.client_tls.clone());
            let tls = tls.filter(|_| clients.address.is_none()).map(Tls::load);
            own_tls = tls.transpose().map_err(bad_configuration)?;
            let address = clients.first_address();
            let host = address.specific_host().unwrap_or("localhost");
            ((host, address.port), own_tls.as_deref())
        }
    };
    let (out, has_tls) = (&mut io::stdout(), tls.is_some());
    // `zkServer.sh status` passes this line on.
    writeln!(
        out,
        "Client port found: {port}. Client address: {host}. Client SSL: {has_tls}."
    )?;
    let srvr = send_four_letter_word((host, port), tls, "srvr");
    let reply = block_on(async { timeout(TIMEOUT, srvr).await? })?;
    let reply = reply.with_context(|| format!("cannot ask {host}:{port}"))?;
    for line in reply.lines() {
        writeln!(out, "{}", line.escape_debug())?;
    }
    if !reply.lines().any(|line| line.starts_with("Mode: ")) {
        return Err(anyhow!("the server is not serving").into());
    }
    Ok(())
}
