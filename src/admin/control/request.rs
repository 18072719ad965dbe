//! What an operator's command asks of its server, who may ask that, and what comes back.

use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::admin::{Encoded, Hex};
use crate::meter::Order;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    Status,
    Top {
        order: Order,
        rows: u16,
    },
    MoveLeader {
        to: Option<i64>,
    },
    Drain {
        seconds: u16,
    },
    UndoDrain,
    Reload,
    Verify,
    /// The three steps of a backup. The paths are only for the logs.
    BackupOwner,
    Backup {
        to: String,
    },
    NoteBackup {
        file: String,
    },
    ListMembers,
    AddMember {
        line: String,
        wait_seconds: u32,
    },
    RemoveMember(i64),
    ListSessions(SessionFilter),
    ShowSession(SessionName),
    KillSession(Hex),
    ListBans,
    Ban {
        network: IpNet,
        seconds: u64,
    },
    Unban(IpNet),
    /// The server catches up and stores its tree, and then gives the ranges too.
    HistoryReport,
    HistoryRanges,
    ScanHistory {
        member: i64,
        scan: Encoded,
    },
    ReadNodes(Vec<String>),
    PurgeHistory,
    /// One transaction. The root is only for the logs.
    Restore {
        root: String,
        opcode: i32,
        body: Encoded,
    },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SessionFilter {
    pub path: Option<String>,
    pub network: Option<IpNet>,
    pub limit: Option<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SessionName {
    Id(Hex),
    /// The holder of this ephemeral or lock.
    Path(String),
}

/// Who may make a request. The server's user and root, on its host, may make any.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    AnyClient,
    SuperUser,
    HostOnly,
}

/// The server sends a `Progress` line each second, empty if need be, and then one of the others.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Message {
    Progress(String),
    /// So many bytes follow this line, and are a part of what the command writes to a file.
    Attachment(u32),
    Done(Value),
    Failed(String),
}

impl Request {
    pub fn access(&self) -> Access {
        match self {
            Self::Status => Access::AnyClient,
            Self::Top { .. } => Access::SuperUser,
            Self::ListMembers | Self::AddMember { .. } | Self::RemoveMember(_) => Access::SuperUser,
            Self::ListSessions(_) | Self::ShowSession(_) | Self::KillSession(_) => {
                Access::SuperUser
            }
            Self::ListBans | Self::Ban { .. } | Self::Unban(_) => Access::SuperUser,
            Self::MoveLeader { .. } | Self::Drain { .. } | Self::UndoDrain => Access::HostOnly,
            Self::HistoryReport | Self::ScanHistory { .. } | Self::ReadNodes(_) => {
                Access::SuperUser
            }
            Self::HistoryRanges | Self::PurgeHistory => Access::SuperUser,
            Self::Reload | Self::Verify | Self::Restore { .. } => Access::HostOnly,
            Self::BackupOwner | Self::Backup { .. } | Self::NoteBackup { .. } => Access::HostOnly,
        }
    }

    /// A client port sends no progress, so its caller must know how long an answer may take.
    pub fn longest_time(&self) -> Duration {
        Duration::from_secs(match self {
            Self::AddMember { wait_seconds, .. } => u64::from(*wait_seconds) + 90,
            Self::RemoveMember(_) | Self::KillSession(_) | Self::HistoryReport => 90,
            _ => 30,
        })
    }

    /// For the audit log: the operation and its subject. `None` if the request changes nothing.
    pub fn change(&self) -> Option<(&'static str, Option<String>)> {
        Some(match self {
            Self::Status | Self::Top { .. } => return None,
            Self::ListMembers | Self::ListSessions(_) | Self::ShowSession(_) | Self::ListBans => {
                return None;
            }
            Self::AddMember { line, .. } => ("addMember", Some(line.clone())),
            Self::RemoveMember(id) => ("removeMember", Some(id.to_string())),
            Self::KillSession(id) => ("killSession", Some(id.to_string())),
            Self::Ban { network, seconds } => ("ban", Some(format!("{network} for {seconds}s"))),
            Self::Unban(network) => ("unban", Some(network.to_string())),
            Self::MoveLeader { to } => ("moveLeader", to.map(|it| it.to_string())),
            Self::Drain { .. } => ("drain", None),
            Self::UndoDrain => ("undoDrain", None),
            Self::Reload => ("reload", None),
            Self::HistoryReport | Self::ScanHistory { .. } | Self::ReadNodes(_) => return None,
            Self::HistoryRanges => return None,
            Self::PurgeHistory => ("purgeHistory", None),
            Self::Restore { root, .. } => ("restore", Some(root.clone())),
            Self::Verify | Self::BackupOwner => return None,
            Self::Backup { to } => ("backup", Some(to.clone())),
            Self::NoteBackup { file } => ("backupComplete", Some(file.clone())),
        })
    }
}
