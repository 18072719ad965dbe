//! The audit log: ZooKeeper's TAB-separated line for each write of this server's clients.

use std::fmt::Write as _;
use std::fs::{File, OpenOptions};
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, ensure};
use bytes::Bytes;
use crossbeam_channel::{Sender, bounded};
use jute::{AclEntry, OpCode, SessionId, Write};
use tracing::{error, info};

use crate::config::AuditConfig;
use crate::tree::{Credentials, Effect, Outcome};

/// With so many lines queued, writes wait. No line is dropped.
const MAX_QUEUED: usize = 256;
/// Each operation of a multi repeats the user names, and a client can make up any number.
const MAX_NAMES_BYTES: usize = 512;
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
    queue: Sender<AuditRecord>,
    thread: Option<JoinHandle<()>>,
}

/// A write whose line is due. Dropped without an outcome, it counts as `invoked`.
pub struct AuditedWrite {
    queue: Sender<AuditRecord>,
    request: Option<AuditedRequest>,
}

struct AuditedRequest {
    session: SessionId,
    credentials: Arc<Credentials>,
    opcode: OpCode,
    body: Bytes,
}

enum AuditRecord {
    Write(AuditedRequest, Option<Outcome>),
    Ephemerals(SessionId, Vec<String>),
    Stop,
}

/// Checks that the log's directory exists, and creates nothing.
pub fn check(config: &AuditConfig) -> anyhow::Result<()> {
    if let Some(path) = &config.file {
        let has_directory = path.with_file_name(".").is_dir();
        ensure!(
            has_directory,
            "ironkeeper.auditLogFile: {path:?} is in no directory"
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
        let mut writer = AuditWriter {
            file: config.file.as_ref().map(open).transpose()?,
            own_user: std::env::var("USER").unwrap_or_else(|_| "ironkeeper".into()),
        };
        let (queue, records) = bounded(MAX_QUEUED);
        let thread = thread::spawn(move || {
            writer.log_server_event(None, "serverStart", None, "success");
            for record in records {
                match record {
                    AuditRecord::Write(request, outcome) => writer.log_write(&request, outcome),
                    AuditRecord::Ephemerals(session, paths) => {
                        writer.log_ephemerals(session, &paths)
                    }
                    AuditRecord::Stop => break,
                }
            }
            writer.log_server_event(None, "serverStop", None, "invoked");
        });
        let thread = Some(thread);
        Ok(Self { queue, thread })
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

    pub fn on_ephemerals_deleted(&self, session: SessionId, paths: Vec<String>) {
        let _ = self.queue.send(AuditRecord::Ephemerals(session, paths));
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        let _ = self.queue.send(AuditRecord::Stop);
        self.thread.take().map(JoinHandle::join);
    }
}

impl AuditedWrite {
    pub fn end(&mut self, outcome: Option<Outcome>) {
        if let Some(request) = self.request.take() {
            // The thread is gone only when the server is stopping.
            let _ = self.queue.send(AuditRecord::Write(request, outcome));
        }
    }
}

impl Drop for AuditedWrite {
    fn drop(&mut self) {
        self.end(None);
    }
}

struct AuditWriter {
    file: Option<File>,
    own_user: String,
}

type Field<'a> = (&'static str, Option<&'a str>);

impl AuditWriter {
    fn log_write(&mut self, request: &AuditedRequest, outcome: Option<Outcome>) {
        let Ok(write) = Write::decode(request.opcode, &request.body) else {
            return;
        };
        let effects = match &outcome {
            Some(Outcome::Single(effect)) => std::slice::from_ref(effect),
            Some(Outcome::Multi(effects)) => effects,
            None => &[],
        };
        let has_failed = effects.iter().any(|it| matches!(it, Effect::Failed(_)));
        let result = match outcome {
            None => "invoked",
            Some(_) if has_failed => "failure",
            Some(_) => "success",
        };
        let mut users = request.credentials.users();
        users.retain(|(scheme, _)| *scheme != "super");
        let mut names = Vec::from_iter(users.iter().map(|(_, name)| *name)).join(",");
        if names.len() > MAX_NAMES_BYTES {
            names.replace_range(names.floor_char_boundary(MAX_NAMES_BYTES).., "...");
        }
        let session = request.session.to_string();
        let who = [
            ("session", Some(&*session)),
            ("user", Some(&*names)),
            ("ip", users.iter().find(|it| it.0 == "ip").map(|it| it.1)),
        ];
        if has_failed && request.opcode == OpCode::MULTI {
            return self.log(&who, &[("operation", Some("multiOperation"))], result);
        }
        for (index, operation) in write.operations().iter().enumerate() {
            let (mut node_type, mut acl) = (None, None);
            let (name, mut path) = match operation {
                _ if let Some(create) = operation.as_create() => {
                    node_type = NODE_TYPES.get(create.mode.0 as usize).copied();
                    ("create", create.path.as_deref())
                }
                Write::Delete(it) => ("delete", it.path.as_deref()),
                Write::SetData(it) => ("setData", it.path.as_deref()),
                Write::SetAcl(it) => {
                    acl = Some(it.acl.iter().flatten().map(spell).collect::<String>());
                    ("setAcl", it.path.as_deref())
                }
                Write::Reconfig(_) => ("reconfig", Some(crate::tree::path::CONFIG)),
                _ => continue,
            };
            if let Some(Effect::Created(made, _)) = effects.get(index) {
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

    fn log_ephemerals(&mut self, session: SessionId, paths: &[String]) {
        let operation = "ephemeralZNodeDeletionOnSessionCloseOrExpire";
        for path in paths {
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
        let is_failure = result == "failure";
        if let Some(file) = &mut self.file {
            let now = jiff::Timestamp::now();
            let level = if is_failure { "ERROR" } else { "INFO" };
            match file.write_all(format!("{now:.3} {level} audit: {line}\n").as_bytes()) {
                Ok(()) => return,
                Err(cause) => error!("cannot write to ironkeeper.auditLogFile: {cause}"),
            }
        }
        match is_failure {
            true => error!(target: "audit", "audit: {line}"),
            false => info!(target: "audit", "audit: {line}"),
        }
    }
}

/// Java hides no password hash here. We do.
fn spell(entry: &AclEntry) -> String {
    let (scheme, id) = (entry.who.scheme(), entry.who.id());
    let id = match id.split_once(':') {
        Some((user, _)) if scheme == "digest" => &format!("{user}:x"),
        _ => id,
    };
    format!("{scheme}:{id}:{}", entry.permissions.letters())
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
