//! The socket by which a command that takes `ZOO_CFG` reaches its server: a line of JSON each way.
//!
//! It is in Linux's abstract namespace, so no file is left among the data. Anyone may use any name
//! there, so each end asks the kernel who the other is.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{self, SocketAddr};

use anyhow::{Context, anyhow, ensure};
use rustix::process::geteuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::config::Config;
use crate::store;

const MAX_LINE_BYTES: u64 = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    MoveLeader { to: Option<i64> },
    Drain { seconds: u16 },
    UndoDrain,
}

/// Both are text for the operator.
pub type Reply = Result<String, String>;

/// The directory's identity is the same by whatever path zoo.cfg names it.
fn address(config: &Config) -> io::Result<SocketAddr> {
    let directory = config.storage.data_dir.metadata()?;
    SocketAddr::from_abstract_name(format!(
        "ironkeeper/{}/{}",
        directory.dev(),
        directory.ino()
    ))
}

pub(super) fn bind(config: &Config) -> io::Result<UnixListener> {
    let listener = net::UnixListener::bind_addr(&address(config)?)?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

pub(super) fn is_from_own_user(stream: &UnixStream) -> io::Result<bool> {
    Ok([0, geteuid().as_raw()].contains(&stream.peer_cred()?.uid()))
}

/// Has the server of this configuration carry out the request.
pub async fn ask(config: &Config, request: &Request) -> anyhow::Result<String> {
    let data_dir = &config.storage.data_dir;
    let stream = address(config).and_then(|it| net::UnixStream::connect_addr(&it));
    let stream = stream.with_context(|| {
        format!(
            "the server of {} is not running, or is an older release. Run this on its host, and in \
             its container",
            data_dir.display()
        )
    })?;
    stream.set_nonblocking(true)?;
    let mut stream = UnixStream::from_std(stream)?;
    let listener = stream.peer_cred()?.uid();
    let owner = data_dir.join(store::TREES).metadata().map(|it| it.uid());
    ensure!(
        is_from_own_user(&stream)? || owner.is_ok_and(|it| it == listener),
        "user {listener} listens for this server's commands, and only the server's user or root may \
         give them. Run this as that user"
    );
    // A refusal may come, and the server hang up, before the request is sent.
    let sent = send(&mut stream, request).await;
    let reply = receive::<Reply>(&mut stream)
        .await
        .or_else(|cause| sent.and(Err(cause)));
    reply
        .context("the server has stopped before it answered")?
        .map_err(|it| anyhow!(it))
}

pub(super) async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream
        .write_all((serde_json::to_string(message)? + "\n").as_bytes())
        .await
}

pub(super) async fn receive<T: DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(MAX_LINE_BYTES))
        .read_line(&mut line)
        .await?;
    Ok(serde_json::from_str(&line)?)
}
