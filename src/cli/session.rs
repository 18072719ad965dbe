//! `ironkeeper session`.

use std::io::{self, Write};

use ipnet::IpNet;
use serde_json::json;

use super::exit::ExitError;
use super::output::{Output, or_dash, printable, write_table};
use super::target::Target;
use crate::admin::Hex;
use crate::admin::control::{
    MAX_LISTED, Request, SessionFilter, SessionList, SessionName, SessionRow,
};
use crate::config::parse_network;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the sessions of every member
    List {
        #[command(flatten)]
        target: Target,

        /// Only the owners of this ephemeral or of its ephemeral children: a lock's holder, then its waiters
        #[arg(long)]
        path: Option<String>,

        /// Only those connected from this address or network
        #[arg(long, value_parser = parse_network)]
        address: Option<IpNet>,

        /// Show no more sessions than this
        #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..=MAX_LISTED as i64))]
        limit: u16,

        #[command(flatten)]
        output: Output,
    },
    /// Show a session's address, users, ephemerals and watches
    Show {
        #[command(flatten)]
        target: Target,

        /// The session's id, or the path of an ephemeral or a lock that it holds
        #[arg(value_name = "ID|PATH", value_parser = parse_name)]
        session: SessionName,

        #[command(flatten)]
        output: Output,
    },
    /// End a session, on whichever member it is. Its ephemerals go, and its client is told that it has expired
    Kill {
        #[command(flatten)]
        target: Target,

        /// The session's id, such as 0x1000a3b2c4d0001
        id: Hex,

        #[command(flatten)]
        output: Output,
    },
}

fn parse_name(text: &str) -> Result<SessionName, String> {
    match text.starts_with('/') {
        true => Ok(SessionName::Path(text.into())),
        false => (text.parse().map(SessionName::Id)).map_err(|it| format!("{it}, or a path")),
    }
}

pub fn run(command: &Command) -> Result<(), ExitError> {
    match command {
        Command::List {
            target,
            path,
            address,
            limit,
            output,
        } => {
            let filter = SessionFilter {
                path: path.clone(),
                network: *address,
                limit: Some(usize::from(*limit)),
            };
            let list: SessionList = target.ask(&Request::ListSessions(filter))?;
            output.print(&list, |out| write_list(out, &list, path.is_some()))?;
        }
        Command::Show {
            target,
            session,
            output,
        } => {
            let list: SessionList = target.ask(&Request::ShowSession(session.clone()))?;
            for row in &list.sessions {
                output.print(row, |out| write_session(out, row, &list))?;
            }
        }
        Command::Kill { target, id, output } => {
            target.ask::<()>(&Request::KillSession(*id))?;
            output.print(&json!({"ended": id}), |out| {
                writeln!(out, "Session {id} has ended.")
            })?;
        }
    }
    Ok(())
}

fn write_list(out: &mut dyn Write, list: &SessionList, has_paths: bool) -> io::Result<()> {
    let path = if has_paths { "PATH" } else { "" };
    let heading = [
        "SESSION",
        "MEMBER",
        "ADDRESS",
        "TIMEOUT",
        "EPHEMERALS",
        "WATCHES",
        "USERS",
        path,
    ];
    let row = |it: &SessionRow| {
        let connection = it.connection.as_ref();
        let users = connection.map(|it| it.users.join(","));
        [
            it.id.to_string(),
            or_dash(connection.map(|it| it.member)),
            or_dash(connection.map(|it| it.address)),
            format!("{}ms", it.timeout_ms),
            it.ephemeral_count.to_string(),
            or_dash(connection.map(|it| it.watch_count)),
            or_dash(users.filter(|it| !it.is_empty())),
            it.path.clone().unwrap_or_default(),
        ]
    };
    write_table(out, heading, list.sessions.iter().map(row))?;
    if list.has_more {
        writeln!(
            out,
            "There are more. Raise --limit, or give --address or --path."
        )?;
    }
    write_unanswered(out, list)
}

fn write_unanswered(out: &mut dyn Write, list: &SessionList) -> io::Result<()> {
    list.unanswered.iter().try_for_each(|member| {
        writeln!(
            out,
            "Some connections are unknown: {}.",
            printable(&member.to_string())
        )
    })
}

fn write_session(out: &mut dyn Write, row: &SessionRow, list: &SessionList) -> io::Result<()> {
    writeln!(out, "Session:    {}", row.id)?;
    if let Some(path) = &row.path {
        writeln!(out, "Holds:      {}", printable(path))?;
    }
    writeln!(out, "Timeout:    {}ms", row.timeout_ms)?;
    match &row.connection {
        None => {
            writeln!(
                out,
                "Address:    none is known. Without a connection the session expires"
            )?;
            write_unanswered(out, list)?;
        }
        Some(it) => {
            let since = jiff::Timestamp::from_millisecond(it.established_ms).unwrap_or_default();
            let users = Some(printable(&it.users.join(", "))).filter(|it| !it.is_empty());
            writeln!(out, "Address:    {}", it.address)?;
            writeln!(out, "Member:     {}, since {since:.0}", it.member)?;
            writeln!(out, "Users:      {}", or_dash(users))?;
            writeln!(out, "Requests:   {}", it.requests)?;
            let watches = it
                .watches
                .iter()
                .map(|it| format!("{} ({})", it.path, it.kinds.join(", ")));
            write_paths(out, "Watches:", it.watch_count, watches)?;
        }
    }
    write_paths(
        out,
        "Ephemerals:",
        row.ephemeral_count,
        row.ephemerals.iter().cloned(),
    )
}

fn write_paths(
    out: &mut dyn Write,
    heading: &str,
    count: usize,
    mut shown: impl ExactSizeIterator<Item = String>,
) -> io::Result<()> {
    match shown.len() {
        some if some < count => writeln!(out, "{heading:11} {count}, of which {some} follow")?,
        _ => writeln!(out, "{heading:11} {count}")?,
    }
    shown.try_for_each(|it| writeln!(out, "  {}", printable(&it)))
}
