//! One client connection, over any stream: its handshake, then its reads and writes of bytes.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;

use jute::{ConnectRequest, ConnectResponse, Decode, FrameDecoder, SessionId, Trailing, put_frame};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::codec::Decoder;
use tracing::warn;

use super::buffers::{Incoming, MIN_READ_BYTES, Outgoing, Pace};
use super::loaders::Loaders;
use super::registry::Line;
use super::sasl;
use crate::auth::Security;
use crate::config::ClientConfig;
use crate::meter::{Count, LongReply, Span, Traffic};
use crate::replica::{Input, PendingConnect};
use crate::server::events::{Event, Events};
use crate::server::monitor::Monitor;
use crate::session::{Client, Progress};

/// A handshake has 45 bytes.
const MAX_HANDSHAKE_BYTES: usize = 4 << 10;
/// How often a connection looks again whether a budget has room, or its client has stalled.
const BUDGET_POLL: Duration = Duration::from_millis(20);
const STALL_POLL: Duration = Duration::from_millis(250);
/// How long a closing connection may take over its last bytes.
const LINGER: Duration = Duration::from_secs(5);

/// Is given the first bytes of a connection, its address and its certificate's subject.
pub type WordHandler = Arc<dyn Fn(&[u8], IpAddr, Option<&str>) -> Word + Send + Sync>;
type WordAnswer = Pin<Box<dyn Future<Output = String> + Send>>;

pub enum Word {
    None,
    /// It takes an argument, which has yet to come.
    Unfinished,
    Answer(WordAnswer),
}

enum Opening {
    Handshake(bytes::Bytes),
    Word(WordAnswer),
    Nothing,
}

pub struct Context {
    pub limits: ClientConfig,
    pub events: Events,
    pub monitor: Arc<Monitor>,
    pub words: WordHandler,
    pub security: Arc<Security>,
    pub loaders: Loaders,
}

impl Context {
    fn tell_writer(&self, event: Event) {
        // The writer is gone only when the server is stopping.
        let _ = self.events.send(event);
    }

    fn warn_of_long_reply(&self, session: SessionId, LongReply { bytes, subject }: &LongReply) {
        let needed = bytes.next_multiple_of(1 << 20);
        self.monitor.warn_of_client(format_args!(
            "session {session} is sent {subject}, which is longer than a default client accepts, \
             and such a client sees only a lost connection; start the client with \
             -Djute.maxbuffer={needed} or more, or make the reply smaller"
        ));
    }
}

struct Connection<'a, S> {
    stream: S,
    line: &'a Line,
    context: &'a Context,
    input: BytesMut,
    output: Vec<u8>,
}

/// `subject` is that of the certificate that the client has shown.
pub async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    subject: Option<String>,
    line: &Line,
    context: &Context,
) -> io::Result<()> {
    line.on_stream();
    let mut connection = Connection {
        stream,
        line,
        context,
        input: BytesMut::new(),
        output: Vec::new(),
    };
    if let Some(client) = connection.open(subject.as_deref()).await? {
        subject.into_iter().for_each(|it| client.certify(it));
        let result = connection.converse(&client).await;
        let cleaning = client.has_ever_watched().then(Instant::now);
        client.leave();
        if let Some(began) = cleaning {
            let meter = &context.monitor.meter;
            meter.count(Count::WatchersCleared);
            meter.time(Span::WatcherCleanup, began.elapsed());
        }
        result?;
    }
    timeout(LINGER, connection.close()).await?
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<'_, S> {
    /// Deals with a four-letter word or a handshake, and leaves the answer in the output.
    async fn open(&mut self, subject: Option<&str>) -> io::Result<Option<Arc<Client>>> {
        let (limits, meter) = (&self.context.limits, &self.context.monitor.meter);
        let opening = timeout(limits.handshake_timeout, self.read_opening(subject)).await;
        let opening = opening.inspect_err(|_| meter.count(Count::HandshakesOverdue))??;
        let mut traffic = Traffic {
            received: 1,
            ..Traffic::default()
        };
        let frame = match opening {
            Opening::Handshake(frame) => frame,
            Opening::Word(answer) => {
                self.line.add(&traffic, Instant::now());
                self.output = answer.await.into_bytes();
                return Ok(None);
            }
            Opening::Nothing => return Ok(None),
        };
        meter.count(Count::Handshakes);
        let request = ConnectRequest::decode(&frame).map_err(io::Error::other)?;
        let (verdict, answer) = oneshot::channel();
        self.context
            .tell_writer(Event::Input(Input::Handshake(PendingConnect {
                peer: self.line.peer.ip(),
                last_zxid_seen: request.last_zxid_seen,
                session: request.session,
                password: request.password.and_then(|it| it.try_into().ok()),
                timeout_ms: request
                    .timeout_ms
                    .clamp(limits.min_session_timeout_ms, limits.max_session_timeout_ms),
                accepts_read_only: request.read_only.0 == Some(true),
                verdict,
            })));
        let Ok(admitted) = answer.await else {
            meter.add(
                Count::HandshakesUnserved,
                self.context.monitor.mode().is_none().into(),
            );
            return Ok(None);
        };

        let (session, timeout_ms, password) = match &admitted {
            Some((client, password)) => (client.session, client.timeout_ms, *password),
            None => Default::default(),
        };
        let client = admitted.map(|(client, _)| client);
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
        traffic.sent.record(self.output.len());
        if client.is_some() && request.session == SessionId::NONE {
            meter.count(Count::OpCreateSession);
            meter.count(Count::OpTotal);
        }
        client
            .iter()
            .for_each(|client| self.line.on_session(client));
        self.line.add(&traffic, Instant::now());
        Ok(client)
    }

    async fn read_opening(&mut self, subject: Option<&str>) -> io::Result<Opening> {
        let mut frames = FrameDecoder::new(MAX_HANDSHAKE_BYTES);
        loop {
            match (self.context.words)(&self.input, self.line.peer.ip(), subject) {
                Word::Answer(answer) => return Ok(Opening::Word(answer)),
                Word::Unfinished => {}
                Word::None => match frames.decode(&mut self.input) {
                    Ok(None) => {}
                    Ok(Some(frame)) => return Ok(Opening::Handshake(frame)),
                    // Most likely a word that we do not know, which gets a clean close and no text.
                    Err(_) => return Ok(Opening::Nothing),
                },
            }
            self.input.reserve(MIN_READ_BYTES);
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Ok(Opening::Nothing);
            }
        }
    }

    /// Ends when the client is closed and has taken all of its replies.
    async fn converse(&mut self, client: &Arc<Client>) -> io::Result<()> {
        let (mut reader, mut writer) = tokio::io::split(&mut self.stream);
        let [input_share, output_share] = client.shares();
        let mut input = Incoming::new(std::mem::take(&mut self.input), input_share);
        let mut output = Outgoing::new(std::mem::take(&mut self.output), output_share);
        let (mut sending, mut taking, mut closed_at) = (Pace::default(), Pace::default(), None);
        let frames = FrameDecoder::new(self.context.limits.max_frame_bytes);
        let (mut is_flushed, mut exchange) = (true, None);
        loop {
            let (mut writes, now) = (Vec::new(), Instant::now());
            if self.context.monitor.is_stalled(now) {
                warn!(session = %client.session, "closing a connection: this server has been held up for too long, most likely by its disk");
                return Err(io::ErrorKind::TimedOut.into());
            }
            let (progress, traffic) =
                client.advance(&mut input.bytes, &mut output.bytes, &mut writes, now);
            output.share.set(output.bytes.len());
            input.tidy();
            if !writes.is_empty() {
                self.context
                    .tell_writer(Event::Submitted(client.clone(), writes, now));
            }
            if !traffic.is_empty() {
                self.line.add(&traffic, Instant::now());
            }
            if let Some(reply) = &traffic.long_reply {
                self.context.warn_of_long_reply(client.session, reply);
            }
            drop(traffic);
            let has_output = !output.bytes.is_empty();
            let (mut is_reading, mut awaits_budget) = (false, false);
            match progress {
                Progress::Closed if !has_output => return Ok(()),
                Progress::Closed if now > *closed_at.get_or_insert(now) + LINGER => {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                // Replies that are ready go out first.
                Progress::Unloaded if !has_output => {
                    load(client, self.context).await?;
                    continue;
                }
                Progress::Sasl => {
                    let (own, token) = (
                        self.context.security.sasl.clients.as_ref(),
                        client.sasl_token(),
                    );
                    let reply = Box::pin(sasl::answer(own, &mut exchange, client.session, token));
                    client.answer_sasl(reply.await);
                    continue;
                }
                Progress::Full | Progress::Throttled => awaits_budget = !has_output,
                Progress::Listening => {
                    is_reading = input.make_room(frames);
                    awaits_budget = !is_reading;
                }
                _ => {}
            }

            let awaits_input = is_reading && input.share.is_charged();
            let awaits_client = has_output || awaits_input;
            if (sending.has_stalled(awaits_input, now) | taking.has_stalled(has_output, now))
                && (input.share.is_in_the_way()
                    || output.share.is_in_the_way()
                    || client.is_in_the_way())
            {
                warn!(session = %client.session, "closing a stalled connection (ironkeeper.clientBufferMb)");
                return Err(io::ErrorKind::TimedOut.into());
            }
            // It is we who keep its pings from being read.
            if awaits_budget && !awaits_client {
                client.hear(now);
            }

            let unsent = output.unsent();

            let poll = match progress {
                Progress::Throttled => self.context.limits.requests.stall,
                _ if awaits_budget => BUDGET_POLL,
                _ => STALL_POLL,
            };
            tokio::select! {
                biased;
                sent = send(&mut writer, unsent), if has_output || !is_flushed => {
                    let count = sent?;
                    // While its pings are not read, taking its replies is a client's sign of life.
                    if count > 0 && !is_reading {
                        client.hear(Instant::now());
                    }
                    is_flushed = count == 0;
                    taking.moved += count;
                    output.on_written(count);
                }
                () = client.wake.notified() => {}
                count = input.read(&mut reader), if is_reading => match count? {
                    0 => client.close(),
                    count => sending.moved += count,
                },
                () = async { sleep(poll).await }, if awaits_budget || awaits_client => {}
            }
        }
    }

    /// Closing with unread input would reset the connection, and could destroy the last reply.
    async fn close(&mut self) -> io::Result<()> {
        self.stream.write_all(&self.output).await?;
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
    let loaded = Box::pin(context.loaders.load(client)).await?;
    loaded.map_err(|failure| {
        let _ = context
            .events
            .send(Event::Stop(Err(failure.clone().into())));
        io::Error::other(failure)
    })
}
