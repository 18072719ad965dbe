//! The four-letter words that list connections, sessions and watches.

use std::fmt::Display;

use jiff::Timestamp;
use jute::SessionId;

use crate::admin::{Admin, info};
use crate::server::status::{ConnectionStatus, SessionStatus};
use crate::tree::{Credentials, StorageError};

pub fn connections(admin: &Admin, in_detail: bool) -> String {
    let line = |connection: &ConnectionStatus| {
        let (peer, received, sent) = (connection.peer, connection.received, connection.sent);
        let session = connection.session.as_ref();
        let (is_reading, queued) = session.map_or((0, 0), |it| (1, it.outstanding));
        let detailed = session.filter(|_| in_detail);
        let detail = detailed.map_or(String::new(), |it| detail(admin, connection, it));
        format!(" /{peer}[{is_reading}](queued={queued},recved={received},sent={sent}{detail})\n")
    };
    admin.monitor.connections.list().iter().map(line).collect()
}

fn detail(admin: &Admin, connection: &ConnectionStatus, session: &SessionStatus) -> String {
    format!(
        ",sid={},lop={},est={},to={},lcxid={:#x},lzxid={},lresp={},llat={},minlat={},\
         avglat={:.0},maxlat={}",
        session.id,
        info::last_operation(session),
        connection.established_ms,
        session.timeout_ms,
        session.last_xid,
        session.last_zxid,
        admin.clock_ms(session.last_answered),
        session.last_latency / 1000,
        session.latency.min / 1000,
        (session.latency.mean() / 1e3).floor(),
        session.latency.max / 1000,
    )
}

pub fn dump(admin: &Admin, credentials: &Credentials) -> Result<String, StorageError> {
    let sessions = admin.monitor.sessions();
    let session_sets = |title: &str, expiries: Vec<_>| {
        let (count, sets) = (expiries.len(), admin.by_expiry(expiries));
        format!("{title}Session Sets ({})/({count}):\n", sets.len()) + &expiry_sets(sets)
    };
    let (local, global_title) = match sessions.local_expiries {
        Some(expiries) => (session_sets("Local ", expiries), "Global "),
        None => Default::default(),
    };
    let global = match sessions.expiries {
        Some(expiries) => session_sets(global_title, expiries),
        None => {
            let timeouts = sessions.timeouts_ms.iter();
            let lines = timeouts.map(|(id, ms)| format!("{id}\t{ms}ms\n"));
            format!("Global Sessions({}):\n", lines.len()) + &String::from_iter(lines)
        }
    };
    let owned = admin.ephemerals(credentials, &sessions.owners)?;
    let groups = owned
        .iter()
        .map(|(owner, paths)| group(format_args!("{owner}:"), paths));
    let ephemerals =
        format!("Sessions with Ephemerals ({}):\n", owned.len()) + &String::from_iter(groups);
    // A connection has no expiry apart from its session's, so all make one set.
    let lines = admin.monitor.connections.list().into_iter().map(|it| {
        let session = it.session.map_or(SessionId::NONE, |it| it.id);
        format!("\tip: /{} sessionId: {session}\n", it.peer)
    });
    Ok(format!(
        "SessionTracker dump:\n{local}{global}ephemeral nodes dump:\n{ephemerals}\
         Connections dump:\nConnections Sets (1)/({}):\n{}",
        lines.len(),
        String::from_iter(lines)
    ))
}

fn expiry_sets(sets: impl IntoIterator<Item = (i64, Vec<SessionId>)>) -> String {
    let set = |(ms, sessions): (i64, Vec<SessionId>)| {
        let time = Timestamp::from_millisecond(ms).unwrap_or_default();
        let time = time.strftime("%a %b %d %H:%M:%S UTC %Y");
        let head = format!("{} expire at {time}:", sessions.len());
        group(head, &sessions)
    };
    sets.into_iter().map(set).collect()
}

pub fn digests(admin: &Admin) -> String {
    let all = admin.monitor.digests().into_iter();
    all.map(|(zxid, digest)| format!("{:x}: {}\n", zxid.0, digest.cast_signed()))
        .collect()
}

pub fn watches_by_session(
    admin: &Admin,
    credentials: &Credentials,
) -> Result<String, StorageError> {
    let all = admin.watches_by_session(credentials)?.into_iter();
    Ok(String::from_iter(all.map(|(session, paths)| group(session, paths))) + "\n")
}

pub fn watches_by_path(admin: &Admin, credentials: &Credentials) -> Result<String, StorageError> {
    let all = admin.watches_by_path(credentials)?.into_iter();
    Ok(String::from_iter(all.map(|(path, sessions)| group(path, sessions))) + "\n")
}

/// A watch may be on any text at all, which must not pass for more lines.
fn group(head: impl Display, members: impl IntoIterator<Item = impl Display>) -> String {
    let plain = |text: &dyn Display| text.to_string().replace(char::is_control, "\u{fffd}");
    let members = members.into_iter().map(|it| format!("\t{}\n", plain(&it)));
    plain(&head) + "\n" + &String::from_iter(members)
}
