//! Which running server a command is for, and the way there.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use jute::{Decode, ErrorCode, OpCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime;
use tokio::time::timeout;

use super::credentials::{CredentialOptions, Credentials};
use super::exit::{ExitError, bad_configuration};
use super::output::printable;
use crate::admin::control::{self, Message, Request};
use crate::client::{Session, split_address};
use crate::config;
use crate::tree::path;

/// Only `dataDir` is read, so cron and sudo need none of the server's `-D` options.
#[derive(clap::Args)]
pub struct HostServer {
    /// The file of the running server on this host, or its dataDir
    pub zoo_cfg: PathBuf,
}

impl HostServer {
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, ExitError> {
        self.ask_for_bytes(request, &mut io::sink())
    }

    pub fn ask_for_bytes<T: DeserializeOwned>(
        &self,
        request: &Request,
        attachment: &mut dyn Write,
    ) -> Result<T, ExitError> {
        let data_dir = match self.zoo_cfg.is_dir() {
            true => self.zoo_cfg.clone(),
            false => {
                (config::directory_in(&self.zoo_cfg, "dataDir").map_err(bad_configuration)?).into()
            }
        };
        let answer = ask_host(&data_dir, request, attachment)?;
        Ok(serde_json::from_value(answer)?)
    }
}

pub fn ask_host(data_dir: &Path, request: &Request, attachment: &mut dyn Write) -> Result<Value> {
    let mut last = String::new();
    let show = |line: &str| {
        if std::mem::replace(&mut last, line.into()) != line {
            show_progress(line);
        }
    };
    block_on(control::ask(data_dir, request, show, attachment))?
}

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// For a command that the super user may also give from another host.
#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    credentials: CredentialOptions,

    /// The file or the dataDir of the server on this host, or any member's client port
    #[arg(value_name = "ZOO_CFG|HOST:PORT")]
    server: String,
}

pub enum Route<'a> {
    Host(HostServer),
    ClientPort(&'a str, Box<Credentials>),
}

impl Route<'_> {
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, ExitError> {
        match self {
            Self::Host(server) => server.ask(request),
            Self::ClientPort(address, credentials) => {
                let answer = block_on(ask_client_port(address, credentials, request))?;
                Ok(serde_json::from_value(answer?)?)
            }
        }
    }
}

impl Target {
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, ExitError> {
        self.route(true)?.ask(request)
    }

    /// A password is read only for a command that `opens_session`.
    pub fn route(&self, opens_session: bool) -> Result<Route<'_>, ExitError> {
        match (split_address(&self.server), self.credentials.flag()) {
            (Ok(_), _) => Ok(Route::ClientPort(
                &self.server,
                self.credentials.load(opens_session)?.into(),
            )),
            (Err(_), Some(flag)) => Err(bad_configuration(anyhow!(
                "{flag} applies only with HOST:PORT"
            ))),
            (Err(_), None) if !Path::new(&self.server).exists() => Err(bad_configuration(anyhow!(
                "{:?} is no file that this user can reach, and has no port. Give ZOO_CFG or HOST:PORT",
                self.server
            ))),
            (Err(_), None) => Ok(Route::Host(HostServer {
                zoo_cfg: self.server.clone().into(),
            })),
        }
    }
}

/// Progress goes to standard error if that is a terminal, so cron stays quiet.
pub fn show_progress(line: &str) {
    if io::stderr().is_terminal() {
        let _ = writeln!(io::stderr(), "{}", printable(line));
    }
}

pub async fn ask_client_port(
    address: &str,
    credentials: &Credentials,
    request: &Request,
) -> Result<Value> {
    let mut session = open_session(address, credentials, request.longest_time()).await?;
    let request = serde_json::to_vec(request)?;
    let reply = session
        .call_with_error_code(OpCode::COMMAND, &*request)
        .await;
    let lost = || format!("{address} has not answered, and may have carried the command out");
    let message = match reply.with_context(lost)? {
        (ErrorCode::OK, body) => serde_json::from_slice(<&[u8]>::decode(body)?)?,
        (ErrorCode::AUTH_REQUIRED, _) => Message::Failed(format!(
            "{address} enforces authentication. Give credentials of a scheme in its enforce.auth.schemes: \
             --auth-file for digest, or --client-config for sasl and x509"
        )),
        _ => Message::Failed(format!(
            "{address} is Java or an older release, or the command is too long. Ask another member"
        )),
    };
    session.close().await;
    match message {
        Message::Done(answer) => Ok(answer),
        Message::Failed(cause) | Message::Progress(cause) => bail!(printable(&cause)),
        Message::Attachment(_) => bail!("{address} has sent what nobody asked for"),
    }
}

pub async fn open_session(
    address: &str,
    credentials: &Credentials,
    silence: Duration,
) -> Result<Session> {
    let opened =
        async { timeout(CONNECT_TIMEOUT, credentials.open_session(address, silence)).await? };
    let advice = "Ask another member, or run this on a server's host with ZOO_CFG";
    (opened.await).map_err(|cause| anyhow!("cannot ask {address}: {cause:#}. {advice}"))
}

pub fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build();
    Ok(runtime?.block_on(work))
}

pub fn parse_path(text: &str) -> Result<String, &'static str> {
    let path = path::resolve(text.trim_end_matches('/'));
    // An unset variable in a script must not stand for the whole tree.
    let valid = (path::is_valid(path) && !text.is_empty()).then(|| path.into());
    valid.ok_or("expected a node's path, such as /brokers")
}
