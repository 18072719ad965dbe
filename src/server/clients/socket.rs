//! Moves one client's bytes, over any stream: a four-letter word, or a handshake and then whatever
//! its [`Transport`] asks for.

use std::future::poll_fn;
use std::io;
use std::mem::take;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use jute::SessionId;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use tokio_util::io::poll_read_buf;
use tracing::warn;

use super::loaders::Loaders;
use super::sasl;
use crate::auth::Security;
use crate::meter::{Count, LongReply, Span, Traffic};
use crate::replica::Input;
use crate::server::commands::Caller;
use crate::server::connection_registry::ConnectionStats;
use crate::server::events::{Event, Events};
use crate::server::monitor::Monitor;
use crate::session::{Connection, MIN_READ_BYTES, Next, PendingConnect, ReadBuffer, Transport};

/// A connection that has worked for this long lets the others on its thread run.
const TIME_SLICE: Duration = Duration::from_micros(500);
const COMMAND_TOUCH_INTERVAL: Duration = Duration::from_millis(100);
/// How many connections with bulk work wait for each thread at once. The rest queue apart, so that
/// other clients never wait behind thousands of them.
pub const BULK_TURNS_PER_THREAD: usize = 2;

/// Answers a four-letter word, given the first bytes of a connection, its address and its certificate's subject.
pub type WordHandler = Arc<dyn Fn(&[u8], IpAddr, Option<&str>) -> FourLetterWord + Send + Sync>;
type WordAnswer = Pin<Box<dyn Future<Output = String> + Send>>;

pub enum FourLetterWord {
    None,
    /// The word takes an argument, which has yet to come.
    Unfinished,
    Answer(WordAnswer),
}

enum FirstMessage {
    Handshake(Bytes),
    FourLetterWord(WordAnswer),
    Nothing,
}

pub struct ClientContext {
    pub events: Events,
    pub monitor: Arc<Monitor>,
    pub words: WordHandler,
    pub security: Arc<Security>,
    pub loaders: Loaders,
    pub tls_handshakes: Semaphore,
    pub bulk_turns: Semaphore,
}

impl ClientContext {
    fn tell_writer(&self, event: Event) {
        // The writer thread is gone only when the server is stopping.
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

struct ClientSocket<'a, S> {
    stream: S,
    stats: &'a ConnectionStats,
    context: &'a ClientContext,
    input: BytesMut,
    output: Vec<u8>,
}

/// `subject` is that of the certificate that the client has shown.
pub async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    subject: Option<String>,
    stats: &ConnectionStats,
    context: &ClientContext,
) -> io::Result<()> {
    stats.on_stream();
    let mut socket = ClientSocket {
        stream,
        stats,
        context,
        input: BytesMut::new(),
        output: Vec::new(),
    };
    if let Some(connection) = socket.open(subject.as_deref()).await? {
        subject
            .into_iter()
            .for_each(|it| connection.on_certificate(it));
        let result = socket.run(&connection).await;
        let cleaning = connection.has_ever_watched().then(Instant::now);
        connection.clean_up();
        if let Some(began) = cleaning {
            let meter = &context.monitor.meter;
            meter.count(Count::WatchersCleared);
            meter.time(Span::WatcherCleanup, began.elapsed());
        }
        result?;
    }
    timeout(Transport::LINGER, socket.close()).await?
}

impl<S: AsyncRead + AsyncWrite + Unpin> ClientSocket<'_, S> {
    /// Deals with a four-letter word or a handshake, and leaves the answer in the output.
    async fn open(&mut self, subject: Option<&str>) -> io::Result<Option<Arc<Connection>>> {
        let config = self.context.monitor.config();
        let (limits, meter) = (&config.clients, &self.context.monitor.meter);
        let first = timeout(limits.handshake_timeout, self.read_first_message(subject)).await;
        let first = first.inspect_err(|_| meter.count(Count::HandshakesOverdue))??;
        let mut traffic = Traffic {
            received: 1,
            ..Traffic::default()
        };
        let frame = match first {
            FirstMessage::Handshake(frame) => frame,
            FirstMessage::FourLetterWord(answer) => {
                self.stats.add(&traffic, Instant::now());
                self.output = answer.await.into_bytes();
                return Ok(None);
            }
            FirstMessage::Nothing => return Ok(None),
        };
        meter.count(Count::Handshakes);
        let peer = self.stats.peer.ip();
        let (connect, reply) = match PendingConnect::decode(&frame, peer, limits) {
            Ok(decoded) => decoded,
            Err(cause) => {
                (self.context.monitor)
                    .warn_of_client(format_args!("refusing a client at {peer}: {cause}"));
                return Ok(None);
            }
        };
        let is_new_session = connect.session == SessionId::NONE;
        (self.context).tell_writer(Event::Input(Input::Handshake(connect)));
        let Ok(reply) = reply.await else {
            let is_unserved = self.context.monitor.mode().is_none();
            meter.add(Count::HandshakesUnserved, is_unserved.into());
            return Ok(None);
        };
        self.output = reply.frame;
        traffic.sent.record(self.output.len());
        if let Some(connection) = &reply.connection {
            self.stats.on_session(connection);
            meter.add(Count::OpCreateSession, is_new_session.into());
            meter.add(Count::OpTotal, is_new_session.into());
        }
        self.stats.add(&traffic, Instant::now());
        Ok(reply.connection)
    }

    async fn read_first_message(&mut self, subject: Option<&str>) -> io::Result<FirstMessage> {
        loop {
            match (self.context.words)(&self.input, self.stats.peer.ip(), subject) {
                FourLetterWord::Answer(answer) => return Ok(FirstMessage::FourLetterWord(answer)),
                FourLetterWord::Unfinished => {}
                FourLetterWord::None => match PendingConnect::take_frame(&mut self.input) {
                    Ok(None) => {}
                    Ok(Some(frame)) => return Ok(FirstMessage::Handshake(frame)),
                    // Most likely a word that we do not know, which gets a clean close and no text.
                    Err(_) => return Ok(FirstMessage::Nothing),
                },
            }
            self.input.reserve(MIN_READ_BYTES);
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Ok(FirstMessage::Nothing);
            }
        }
    }

    /// Ends when the connection is closed and the client has taken all of its replies.
    async fn run(&mut self, connection: &Arc<Connection>) -> io::Result<()> {
        let (context, session) = (self.context, connection.session);
        let (mut reader, mut writer) = tokio::io::split(&mut self.stream);
        let (input, output) = (take(&mut self.input), take(&mut self.output));
        let mut transport = Transport::new(connection.clone(), input, output);
        let (mut is_flushed, mut exchange, mut worked) = (true, None, Duration::ZERO);
        loop {
            if transport.has_bulk_work() {
                let _permit = Box::pin(context.bulk_turns.acquire()).await;
                yield_now().await;
            } else if worked > TIME_SLICE {
                worked = Duration::ZERO;
                yield_now().await;
            }
            let (mut writes, now) = (Vec::new(), Instant::now());
            if context.monitor.is_stalled(now) {
                warn!(%session, "closing a connection: this server has been held up for too long, most likely by its disk");
                return Err(io::ErrorKind::TimedOut.into());
            }
            let (next, traffic) = transport.poll(&mut writes, now);
            if !writes.is_empty() {
                context.tell_writer(Event::Submissions(connection.clone(), writes, now));
            }
            let polled = Instant::now();
            worked += polled - now;
            if !traffic.is_empty() {
                self.stats.add(&traffic, polled);
            }
            if let Some(reply) = &traffic.long_reply {
                context.warn_of_long_reply(session, reply);
            }
            drop(traffic);
            let unsent = transport.output.unsent();
            match next {
                Next::Close => return Ok(()),
                Next::Abort => return Err(io::ErrorKind::TimedOut.into()),
                Next::Load => load(connection, context).await?,
                Next::Sasl => {
                    let (own, token) = (&context.security.sasl.clients, connection.sasl_token());
                    let reply = Box::pin(sasl::answer(own.as_ref(), &mut exchange, session, token));
                    connection.answer_sasl(reply.await);
                }
                Next::Command => tokio::select! {
                    () = Box::pin(run_command(connection, context)) => {}
                    // The caller sends nothing before the answer, so it has given up.
                    _ = reader.read_u8() => return Err(io::ErrorKind::ConnectionAborted.into()),
                },
                Next::Wait { read, timeout } => tokio::select! {
                    biased;
                    sent = send(&mut writer, unsent), if !unsent.is_empty() || !is_flushed => {
                        let count = sent?;
                        is_flushed = count == 0;
                        transport.on_written(count, Instant::now);
                    }
                    () = connection.inbox.wake.notified() => {}
                    count = receive(&mut reader, &mut transport.input), if read => {
                        transport.on_read(count?)
                    }
                    () = async { sleep(timeout.unwrap_or_default()).await }, if timeout.is_some() => {}
                },
            }
        }
    }

    /// Closing with unread input would reset the connection, and could destroy the last reply.
    async fn close(&mut self) -> io::Result<()> {
        self.stream.write_all(&self.output).await?;
        self.stream.shutdown().await?;
        let most = self.context.monitor.config().clients.max_frame_bytes;
        let mut unread = (&mut self.stream).take(most as u64);
        tokio::io::copy(&mut unread, &mut tokio::io::sink())
            .await
            .map(drop)
    }
}

async fn receive(
    reader: &mut (impl AsyncRead + Unpin),
    input: &mut ReadBuffer,
) -> io::Result<usize> {
    poll_fn(|cx| {
        let poll = poll_read_buf(Pin::new(&mut *reader), cx, &mut input.room());
        input.shrink();
        poll
    })
    .await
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

/// The client sends no pings meanwhile, so its session is kept alive for it.
async fn run_command(connection: &Connection, context: &ClientContext) {
    let caller = Caller::Client(connection.session, connection.credentials());
    let mut answer = (context.monitor.commands).answer(caller, connection.command());
    loop {
        match timeout(COMMAND_TOUCH_INTERVAL, &mut answer).await {
            Ok(answer) => return connection.answer_command(&answer),
            Err(_) => connection.touch(Instant::now()),
        }
    }
}

async fn load(connection: &Arc<Connection>, context: &ClientContext) -> io::Result<()> {
    let loaded = Box::pin(context.loaders.load(connection)).await?;
    loaded.map_err(|failure| {
        context.tell_writer(Event::Stop(Err(failure.clone().into())));
        io::Error::other(failure)
    })
}
