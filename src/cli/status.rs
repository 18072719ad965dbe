//! `ironkeeper status`, and the other thing that `zkServer.sh` asks.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime;
use tokio::time::timeout;

use super::{BAD_CONFIGURATION, Defines, Failure, UNEXPECTED_ERROR};
use crate::auth::tls::{Stream, Tls};
use crate::config;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    defines: Defines,

    /// A server of either kind, or the file that says where it is
    #[arg(value_name = "HOST:PORT|ZOO_CFG", default_value = "127.0.0.1:2181")]
    server: String,
}

#[derive(clap::Args)]
pub struct SettingOptions {
    zoo_cfg: PathBuf,

    #[arg(value_parser = ["dataDir", "dataLogDir"])]
    key: String,
}

/// It looks at nothing else, so that a server can be stopped whatever has become of its zoo.cfg.
pub fn print_setting(options: &SettingOptions) -> Result<(), Failure> {
    let directory = config::directory_in(&options.zoo_cfg, &options.key);
    let directory = directory.map_err(|cause| (BAD_CONFIGURATION, cause.into()))?;
    writeln!(io::stdout(), "{directory}").map_err(|cause| (UNEXPECTED_ERROR, cause.into()))
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let given = options.server.rsplit_once(':');
    let (host, port, tls) = match given.map(|(host, port)| (host, port.parse())) {
        Some((host, Ok(port))) => (host.trim_matches(['[', ']']).to_owned(), port, None),
        _ => {
            let config = options
                .defines
                .load(Some(Path::new(&options.server)))?
                .config;
            let address = config.clients.first_address();
            let tls = config
                .security
                .client_tls
                .filter(|_| config.clients.address.is_none());
            let tls = tls
                .map(Tls::load)
                .transpose()
                .map_err(|cause| (BAD_CONFIGURATION, cause))?;
            (
                address.specific_host().unwrap_or("localhost").into(),
                address.port,
                tls,
            )
        }
    };
    let report = || {
        let (out, has_tls) = (&mut io::stdout(), tls.is_some());
        // `zkServer.sh status` passes this line on.
        writeln!(
            out,
            "Client port found: {port}. Client address: {host}. Client SSL: {has_tls}."
        )?;
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let answer =
            runtime.block_on(async { timeout(PATIENCE, ask(&host, port, tls.as_deref())).await? });
        let answer = answer.with_context(|| format!("cannot ask {host}:{port}"))?;
        answer
            .lines()
            .try_for_each(|line| writeln!(out, "{}", line.escape_debug()))?;
        let serves = answer.lines().any(|line| line.starts_with("Mode: "));
        serves
            .then_some(())
            .ok_or(anyhow!("the server is not serving"))
    };
    report().map_err(|cause| (UNEXPECTED_ERROR, cause))
}

async fn ask(host: &str, port: u16, tls: Option<&Tls>) -> anyhow::Result<String> {
    let stream = TcpStream::connect((host, port)).await?;
    let mut stream = match tls {
        Some(tls) => tls.connect_to_self(stream).await?,
        None => Stream::Left(stream),
    };
    stream.write_all(b"srvr").await?;
    let mut answer = String::new();
    stream
        .take(MAX_ANSWER_BYTES)
        .read_to_string(&mut answer)
        .await?;
    Ok(answer)
}
