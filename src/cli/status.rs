//! `ironkeeper status`, and the other thing that `zkServer.sh` asks.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};

use super::{Defines, Failure, UNEXPECTED_ERROR};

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

pub fn print_setting(options: &SettingOptions) -> Result<(), Failure> {
    let defines = Defines {
        defines: Vec::new(),
    };
    let storage = defines.load(Some(&options.zoo_cfg))?.config.storage;
    let directory = if options.key == "dataDir" {
        storage.data_dir
    } else {
        storage.data_log_dir
    };
    writeln!(io::stdout(), "{}", directory.display())
        .map_err(|cause| (UNEXPECTED_ERROR, cause.into()))
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let (host, port) = match options
        .server
        .rsplit_once(':')
        .map(|(host, port)| (host, port.parse()))
    {
        Some((host, Ok(port))) => (host.trim_matches(['[', ']']).to_owned(), port),
        _ => {
            let clients = options
                .defines
                .load(Some(Path::new(&options.server)))?
                .config
                .clients;
            let cause =
                "there is no clientPort to ask; use /readyz on the AdminServer or the metrics port";
            let address = clients.address.ok_or((UNEXPECTED_ERROR, anyhow!(cause)))?;
            (
                address.specific_host().unwrap_or("localhost").into(),
                address.port,
            )
        }
    };
    let report = || {
        let out = &mut io::stdout();
        // `zkServer.sh status` passes this line on.
        writeln!(
            out,
            "Client port found: {port}. Client address: {host}. Client SSL: false."
        )?;
        let answer = ask(&host, port).with_context(|| format!("cannot ask {host}:{port}"))?;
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

fn ask(host: &str, port: u16) -> io::Result<String> {
    let dials = (host, port).to_socket_addrs()?;
    let first = Err(io::ErrorKind::NotFound.into());
    let mut stream = dials.fold(first, |earlier, it| {
        earlier.or_else(|_| TcpStream::connect_timeout(&it, PATIENCE))
    })?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(b"srvr")?;
    io::read_to_string(stream.take(MAX_ANSWER_BYTES))
}
