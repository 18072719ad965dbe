//! The audit log: ZooKeeper's TAB-separated line for each write of this server's clients, and for
//! each command by which an operator changes something.

use std::fmt::Write as _;
use std::fs::{File, OpenOptions};
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use anyhow::{Context, ensure};
use bytes::Bytes;
use crossbeam_channel::{Sender, unbounded};
use jute::{OpCode, SessionId, Write};
use tracing::{error, info};

use crate::config::AuditConfig;
use crate::store::DiskWatchdog;
use crate::tree::path::Path;
use crate::tree::{Credentials, Effect, Outcome, spell_without_hash};

/// With this much queued, writes wait. No line is dropped.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// What each line counts for beside its request, which is about what its outcome takes.
const LINE_BYTES: usize = 128;
/// Lines are gathered up to this length for one write to the file.
const BUFFER_BYTES: usize = 64 << 10;
/// Each operation of a multi repeats the user names, and a client can make up any number.
const MAX_NAMES_BYTES: usize = 512;
const PREFIX: &str = "audit: ";
const NODE_TYPES: [&str; 7] = [
    "persistent",
    "ephemeral",
    "persistent_sequential",
    "ephemeral_sequential",
    "container",
    "persistent_with_ttl",
    "persistent_sequential_with_ttl",
];

/// The log ends with a `serverStop` line when this is dropped.
pub struct Audit {
    queue: Queue,
    thread: Option<JoinHandle<()>>,
    watchdog: DiskWatchdog,
}

/// A write whose line is due. Dropped without an outcome, it counts as `invoked`.
pub struct AuditedWrite {
    queue: Queue,
    request: Option<AuditedRequest>,
}

/// Who gives a command.
#[derive(Clone)]
pub enum Operator {
    /// A user id, which the kernel has vouched for.
    OnHost(u32),
    Client(SessionId, Arc<Credentials>),
}

/// A command whose line is due. Dropped before its end, it counts as `invoked`.
pub struct AuditedCommand(Queue, Option<CommandRecord>);

struct CommandRecord {
    operator: Operator,
    name: &'static str,
    subject: Option<String>,
    result: &'static str,
}

/// Adding never blocks. The replica holds back its transactions while the queue is long.
#[derive(Clone)]
struct Queue {
    records: Sender<AuditRecord>,
    bytes: Arc<AtomicUsize>,
}

struct AuditedRequest {
    session: SessionId,
    credentials: Arc<Credentials>,
    opcode: OpCode,
    body: Bytes,
}

enum AuditRecord {
    Write(AuditedRequest, Option<Outcome>),
    Ephemerals(Vec<(SessionId, Path)>),
    Command(CommandRecord),
    Stop,
}

impl AuditRecord {
    fn bytes(&self) -> usize {
        match self {
            Self::Write(request, Some(Outcome::Multi(effects))) => {
                request.body.len() + LINE_BYTES * effects.len().max(1)
            }
            Self::Write(request, _) => request.body.len() + LINE_BYTES,
            Self::Ephemerals(all) => all.iter().map(|it| it.1.len() + LINE_BYTES).sum(),
            Self::Command(it) => it.subject.as_ref().map_or(0, String::len) + LINE_BYTES,
            Self::Stop => 0,
        }
    }
}

impl Queue {
    fn push(&self, record: AuditRecord) {
        self.bytes.fetch_add(record.bytes(), Relaxed);
        // The thread is gone only when the server is stopping.
        let _ = self.records.send(record);
    }
}

/// Checks that the log's directory exists, and creates nothing.
pub fn check(config: &AuditConfig) -> anyhow::Result<()> {
    if let Some(path) = &config.file {
        let has_directory = path.with_file_name(".").is_dir();
        ensure!(
            has_directory,
            "ironkeeper.auditLogFile: the directory of {path:?} does not exist"
        );
    }
    Ok(())
}

impl Audit {
    pub fn start(config: &AuditConfig) -> anyhow::Result<Self> {
        let open = |path| {
            let file = OpenOptions::new()
                .append(true)
                .create(true)
                .mode(0o640)
                .open(path);
            file.with_context(|| format!("ironkeeper.auditLogFile: {path:?}"))
        };
        let watchdog = DiskWatchdog::default();
        let mut writer = AuditWriter {
            file: config.file.as_ref().map(open).transpose()?,
            watchdog: watchdog.clone(),
            unwritten: String::new(),
            own_user: std::env::var("USER").unwrap_or_else(|_| "ironkeeper".into()),
        };
        let ((sender, records), bytes) = (unbounded(), Arc::<AtomicUsize>::default());
        let queue = Queue {
            records: sender,
            bytes: bytes.clone(),
        };
        let thread = thread::spawn(move || {
            writer.log_server_event(None, "serverStart", None, "success");
            writer.flush();
            for record in &records {
                bytes.fetch_sub(record.bytes(), Relaxed);
                match record {
                    AuditRecord::Write(request, outcome) => writer.log_write(&request, outcome),
                    AuditRecord::Ephemerals(deleted) => writer.log_ephemerals(&deleted),
                    AuditRecord::Command(command) => writer.log_command(&command),
                    AuditRecord::Stop => break,
                }
                if records.is_empty() {
                    writer.flush();
                }
            }
            writer.log_server_event(None, "serverStop", None, "invoked");
            writer.flush();
        });
        let thread = Some(thread);
        Ok(Self {
            queue,
            thread,
            watchdog,
        })
    }

    /// Sees each write of the audit log. One that hangs holds back transactions, as any disk does.
    pub fn watchdog(&self) -> DiskWatchdog {
        self.watchdog.clone()
    }

    pub fn begin(
        &self,
        session: SessionId,
        credentials: Arc<Credentials>,
        opcode: OpCode,
        body: Bytes,
    ) -> AuditedWrite {
        let request = AuditedRequest {
            session,
            credentials,
            opcode,
            body,
        };
        AuditedWrite {
            queue: self.queue.clone(),
            request: Some(request),
        }
    }

    pub fn begin_command(
        &self,
        operator: Operator,
        name: &'static str,
        subject: Option<String>,
    ) -> AuditedCommand {
        let record = CommandRecord {
            operator,
            name,
            subject,
            result: "invoked",
        };
        AuditedCommand(self.queue.clone(), Some(record))
    }

    pub fn on_ephemerals_deleted<'a>(&self, deleted: impl Iterator<Item = (SessionId, &'a Path)>) {
        let deleted = Vec::from_iter(deleted.map(|(session, path)| (session, path.clone())));
        if !deleted.is_empty() {
            self.queue.push(AuditRecord::Ephemerals(deleted));
        }
    }

    /// Whether no more transactions should be applied for now.
    pub fn is_behind(&self) -> bool {
        self.queue.bytes.load(Relaxed) > MAX_QUEUED_BYTES
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        self.queue.push(AuditRecord::Stop);
        self.thread.take().map(JoinHandle::join);
    }
}

impl AuditedWrite {
    pub fn end(&mut self, outcome: Option<Outcome>) {
        if let Some(request) = self.request.take() {
            self.queue.push(AuditRecord::Write(request, outcome));
        }
    }
}

impl Drop for AuditedWrite {
    fn drop(&mut self) {
        self.end(None);
    }
}

impl AuditedCommand {
    pub fn end(mut self, has_succeeded: bool) {
        if let Some(record) = &mut self.1 {
            record.result = if has_succeeded { "success" } else { "failure" };
        }
    }
}

impl Drop for AuditedCommand {
    fn drop(&mut self) {
        let record = self.1.take().expect("only a drop takes it");
        self.0.push(AuditRecord::Command(record));
    }
}

struct AuditWriter {
    file: Option<File>,
    watchdog: DiskWatchdog,
    /// Whole lines for the file.
    unwritten: String,
    own_user: String,
}

type Field<'a> = (&'static str, Option<&'a str>);

impl AuditWriter {
    fn log_write(&mut self, request: &AuditedRequest, outcome: Option<Outcome>) {
        let Ok(write) = Write::decode(request.opcode, &request.body) else {
            return;
        };
        let has_failed = outcome.as_ref().is_some_and(|it| it.failure().is_some());
        let result = match outcome {
            None => "invoked",
            Some(_) if has_failed => "failure",
            Some(_) => "success",
        };
        let who = client_fields(request.session, &request.credentials);
        let who = who.each_ref().map(|(key, value)| (*key, value.as_deref()));
        if has_failed && request.opcode == OpCode::MULTI {
            return self.log(&who, &[("operation", Some("multiOperation"))], result);
        }
        let mut effects = outcome.iter().flat_map(|it| it.by_operation(&write));
        for operation in write.operations() {
            let effect = effects.next().map(|(_, effect)| effect);
            let (mut node_type, mut acl) = (None, None);
            let (name, mut path) = match operation {
                // It has changed nothing, as some of Keeper's operations may.
                _ if effect == Some(&Effect::Passed) => continue,
                _ if let Some(create) = operation.as_create() => {
                    node_type = NODE_TYPES.get(create.mode.0 as usize).copied();
                    ("create", create.path.as_deref())
                }
                Write::Delete(it) | Write::TryRemove(it) => ("delete", it.path.as_deref()),
                Write::RemoveRecursive(it) => ("removeRecursive", it.path.as_deref()),
                Write::SetData(it) => ("setData", it.path.as_deref()),
                Write::SetAcl(it) => {
                    // Java hides no password hash here. We do.
                    let entries = it.acl.iter().flatten().map(spell_without_hash);
                    acl = Some(entries.collect::<String>());
                    ("setAcl", it.path.as_deref())
                }
                Write::Reconfig(_) => ("reconfig", Some(crate::tree::path::CONFIG)),
                _ => continue,
            };
            if let Some(Effect::Created(made, _)) = effect {
                path = Some(made);
            }
            let what = [
                ("operation", Some(name)),
                ("znode", path),
                ("znode_type", node_type),
                ("acl", acl.as_deref()),
            ];
            self.log(&who, &what, result);
        }
    }

    fn log_command(&mut self, command: &CommandRecord) {
        let who = match &command.operator {
            Operator::Client(session, credentials) => client_fields(*session, credentials).into(),
            Operator::OnHost(user) => vec![("user", Some(format!("uid:{user}")))],
        };
        let who = Vec::from_iter(who.iter().map(|(key, value)| (*key, value.as_deref())));
        let what = [
            ("operation", Some(command.name)),
            ("subject", command.subject.as_deref()),
        ];
        self.log(&who, &what, command.result);
    }

    fn log_ephemerals(&mut self, deleted: &[(SessionId, Path)]) {
        let operation = "ephemeralZNodeDeletionOnSessionCloseOrExpire";
        for (session, path) in deleted {
            self.log_server_event(Some(&session.to_string()), operation, Some(path), "success");
        }
    }

    fn log_server_event(
        &mut self,
        session: Option<&str>,
        name: &str,
        path: Option<&str>,
        result: &str,
    ) {
        let user = self.own_user.clone();
        let who = [("session", session), ("user", Some(&*user))];
        self.log(&who, &[("operation", Some(name)), ("znode", path)], result);
    }

    fn log(&mut self, who: &[Field], what: &[Field], result: &str) {
        let mut line = String::new();
        for (key, value) in who.iter().chain(what) {
            if let Some(value) = value {
                let _ = write!(line, "{key}={}\t", escape(value));
            }
        }
        line += &format!("result={result}");
        if self.file.is_none() {
            return self.watchdog.run(|| log_without_file(&line));
        }
        let now = jiff::Timestamp::now();
        let level = if is_failure(&line) { "ERROR" } else { "INFO" };
        let _ = writeln!(self.unwritten, "{now:.3} {level} {PREFIX}{line}");
        if self.unwritten.len() >= BUFFER_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if let Some(file) = &mut self.file
            && let Err(cause) = (self.watchdog).run(|| file.write_all(self.unwritten.as_bytes()))
        {
            error!("cannot write to ironkeeper.auditLogFile: {cause}");
            let lines = self
                .unwritten
                .lines()
                .filter_map(|it| it.split_once(PREFIX));
            lines.for_each(|(_, line)| self.watchdog.run(|| log_without_file(line)));
        }
        self.unwritten.clear();
    }
}

fn client_fields(
    session: SessionId,
    credentials: &Credentials,
) -> [(&'static str, Option<String>); 3] {
    let mut users = credentials.users();
    users.retain(|(scheme, _)| *scheme != "super");
    let mut names = Vec::from_iter(users.iter().map(|(_, name)| *name)).join(",");
    if names.len() > MAX_NAMES_BYTES {
        names.replace_range(names.floor_char_boundary(MAX_NAMES_BYTES).., "...");
    }
    let address = users.iter().find(|it| it.0 == "ip");
    [
        ("session", Some(session.to_string())),
        ("user", Some(names)),
        ("ip", address.map(|it| it.1.into())),
    ]
}

fn is_failure(line: &str) -> bool {
    line.ends_with("result=failure")
}

fn log_without_file(line: &str) {
    match is_failure(line) {
        true => error!(target: "audit", "{PREFIX}{line}"),
        false => info!(target: "audit", "{PREFIX}{line}"),
    }
}

/// A TAB or a line break in a value would forge a field.
fn escape(value: &str) -> String {
    let mut escaped = String::with_capacity(value.len());
    for letter in value.chars() {
        match letter.is_control() || ['\u{2028}', '\u{2029}'].contains(&letter) {
            true => escaped.extend(letter.escape_default()),
            false => escaped.push(letter),
        }
    }
    escaped
}
