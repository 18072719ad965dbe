//! One client connection, over any stream: its handshake, then its reads and writes of bytes.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use crossbeam_channel::Sender;
use jute::{ConnectRequest, ConnectResponse, Decode, FrameDecoder, SessionId, Trailing, put_frame};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::codec::Decoder;

use super::monitor::Monitor;
use super::replica::{Applicant, Input};
use super::status::Status;
use super::writer::Event;
use crate::config::ClientConfig;
use crate::session::{Client, Progress, Turn, password};

/// Each read asks for twice what the last one got, within these bounds.
const MIN_READ_BYTES: usize = 1 << 10;
const MAX_READ_BYTES: usize = 64 << 10;
/// A buffer that has grown past this is not kept.
const MAX_IDLE_BUFFER_BYTES: usize = 128 << 10;
/// How long a closing connection may take over its last bytes.
const LINGER: Duration = Duration::from_secs(5);

/// Answers a four-letter word, or gives `None` for bytes that are not one.
pub type WordHandler = Box<dyn Fn([u8; 4], &dyn Fn() -> Status) -> Option<String> + Send + Sync>;

pub struct Context {
    pub limits: ClientConfig,
    pub events: Sender<Event>,
    pub monitor: Arc<Monitor>,
    pub words: WordHandler,
}

impl Context {
    fn tell_writer(&self, input: Input) {
        // The writer is gone only when the server is stopping.
        let _ = self.events.send(Event::Input(input));
    }
}

struct Connection<'a, S> {
    stream: S,
    context: &'a Context,
    input: BytesMut,
    output: Vec<u8>,
    /// How much of the output has been written.
    written: usize,
}

pub async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    peer: IpAddr,
    context: &Context,
) -> io::Result<()> {
    let mut connection = Connection {
        stream,
        context,
        input: BytesMut::new(),
        output: Vec::new(),
        written: 0,
    };
    if let Some(client) = connection.open(peer).await? {
        let result = connection.converse(&client).await;
        client.leave();
        result?;
        // The client may hold replies for which the output was not yet free.
        let mut rest = Vec::new();
        client.advance(
            &mut connection.input,
            &mut rest,
            &mut Vec::new(),
            Instant::now(),
        );
        connection.output.extend(rest);
    }
    timeout(LINGER, connection.close()).await?
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<'_, S> {
    /// Deals with a four-letter word or a handshake, and leaves the answer in the output.
    async fn open(&mut self, peer: IpAddr) -> io::Result<Option<Arc<Client>>> {
        let limits = &self.context.limits;
        let Some(frame) = timeout(limits.handshake_timeout, self.first_frame()).await?? else {
            return Ok(None);
        };
        let request = ConnectRequest::decode(&frame).map_err(io::Error::other)?;
        let (verdict, answer) = oneshot::channel();
        let session = request.session;
        self.context.tell_writer(Input::Handshake(Applicant {
            peer,
            last_zxid_seen: request.last_zxid_seen,
            session,
            knows_password: session == SessionId::NONE
                || password(session)
                    .ct_eq(request.password.unwrap_or_default())
                    .into(),
            timeout_ms: request
                .timeout_ms
                .clamp(limits.min_session_timeout_ms, limits.max_session_timeout_ms),
            accepts_read_only: request.read_only.0 == Some(true),
            verdict,
        }));
        let Ok(client) = answer.await else {
            return Ok(None);
        };

        let (session, timeout_ms, password) = match &client {
            Some(client) => (client.session, client.timeout_ms, password(client.session)),
            None => Default::default(),
        };
        let read_only = Trailing(
            request
                .read_only
                .0
                .map(|_| client.as_ref().is_some_and(|it| it.is_read_only())),
        );
        put_frame(
            &mut self.output,
            ConnectResponse {
                protocol_version: 0,
                timeout_ms,
                session,
                password: &password,
                read_only,
            },
        );
        self.context.monitor.meter.count_handshake();
        Ok(client)
    }

    async fn first_frame(&mut self) -> io::Result<Option<bytes::Bytes>> {
        let mut frames = FrameDecoder::new(self.context.limits.max_frame_bytes);
        loop {
            let word = self.input.first_chunk();
            if let Some(answer) =
                word.and_then(|word| (self.context.words)(*word, &|| self.context.monitor.status()))
            {
                self.output = answer.into_bytes();
                return Ok(None);
            }
            match frames.decode(&mut self.input) {
                Ok(None) => self.input.reserve(MIN_READ_BYTES),
                Ok(frame) => return Ok(frame),
                // Most likely a word that we do not know, which gets a clean close and no text.
                Err(_) => return Ok(None),
            }
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Ok(None);
            }
        }
    }

    async fn converse(&mut self, client: &Arc<Client>) -> io::Result<()> {
        let (mut reader, mut writer) = tokio::io::split(&mut self.stream);
        let mut read_bytes = MIN_READ_BYTES;
        let mut is_flushed = true;
        let mut is_oversized = false;
        loop {
            let mut writes = Vec::new();
            let progress = client.advance(
                &mut self.input,
                &mut self.output,
                &mut writes,
                Instant::now(),
            );
            if !writes.is_empty() {
                self.context
                    .tell_writer(Input::Submissions(client.clone(), writes));
            }
            match progress {
                Progress::Closed => return Ok(()),
                // Replies that are ready go out first.
                Progress::Unloaded if self.output.is_empty() => {
                    load(client, self.context).await?;
                    continue;
                }
                Progress::Listening => {
                    if self.input.is_empty() && std::mem::take(&mut is_oversized) {
                        self.input = BytesMut::new();
                    }
                    if self.input.capacity() - self.input.len() < read_bytes / 2 {
                        self.input.reserve(read_bytes);
                    }
                }
                _ => {}
            }

            let unsent = &self.output[self.written..];
            tokio::select! {
                biased;
                sent = send(&mut writer, unsent), if !unsent.is_empty() || !is_flushed => {
                    let count = sent?;
                    is_flushed = count == 0;
                    self.written += count;
                    if self.written == self.output.len() {
                        self.written = 0;
                        self.output.clear();
                        self.output.shrink_to(MAX_IDLE_BUFFER_BYTES);
                    }
                }
                () = client.wake.notified() => {}
                count = reader.read_buf(&mut self.input), if progress == Progress::Listening => {
                    match count? {
                        0 => return Ok(()),
                        count => read_bytes = (2 * count).clamp(MIN_READ_BYTES, MAX_READ_BYTES),
                    }
                    is_oversized |= self.input.len() > MAX_IDLE_BUFFER_BYTES;
                }
            }
        }
    }

    /// Closing with unread input would reset the connection, and could destroy the last reply.
    async fn close(&mut self) -> io::Result<()> {
        self.stream.write_all(&self.output[self.written..]).await?;
        self.stream.shutdown().await?;
        let mut unread = (&mut self.stream).take(self.context.limits.max_frame_bytes as u64);
        tokio::io::copy(&mut unread, &mut tokio::io::sink())
            .await
            .map(drop)
    }
}

/// Writes some bytes. With none to write it flushes, which a stream with a buffer needs.
async fn send(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<usize> {
    if bytes.is_empty() {
        return writer.flush().await.map(|()| 0);
    }
    match writer.write(bytes).await? {
        0 => Err(io::ErrorKind::WriteZero.into()),
        count => Ok(count),
    }
}

async fn load(client: &Arc<Client>, context: &Context) -> io::Result<()> {
    let client = client.clone();
    let loaded =
        tokio::task::spawn_blocking(move || client.load(Turn::Connection, Instant::now())).await?;
    loaded.map_err(|failure| {
        let _ = context
            .events
            .send(Event::Stop(Err(failure.clone().into())));
        io::Error::other(failure)
    })
}
