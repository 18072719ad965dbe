//! `ironkeeper status --cluster`.

use std::io::{self, Write};

use anyhow::{Context, Result, anyhow};
use jute::{Decode, OpCode};
use tokio::time::timeout;

use super::credentials::Credentials;
use super::exit::{DEGRADED, DOWN, ExitError};
use super::output::{Output, name_of, or_dash, printable, write_table};
use super::target::{CONNECT_TIMEOUT, Route, ask_client_port, block_on, open_session};
use crate::admin::cluster::{
    ClusterReport, ClusterState, Health, MemberReport, NEEDS_CREDENTIALS, Role, Srvr, WORD,
    unexamined,
};
use crate::admin::control::Request;
use crate::client::{send_four_letter_word, split_address};
use crate::config::Membership;
use crate::tree::path;
use crate::zab::Endpoint;

pub fn run(route: &Route, output: &Output) -> Result<(), ExitError> {
    let report = match route {
        Route::Host(server) => server.ask(&Request::Status)?,
        Route::ClientPort(address, credentials) => block_on(ask(address, credentials))??,
    };
    output.print(&report, |out| write_report(out, &report))?;
    match report.state {
        ClusterState::Healthy => Ok(()),
        ClusterState::Degraded => Err(ExitError(DEGRADED, anyhow!("the ensemble is degraded"))),
        ClusterState::Down => Err(ExitError(DOWN, anyhow!("the ensemble is down"))),
    }
}

async fn ask(address: &str, credentials: &Credentials) -> Result<ClusterReport> {
    match ask_by_word(address, credentials).await? {
        Some(report) => Ok(report),
        None => ask_beside_java(address, credentials).await,
    }
}

/// `None` if the server does not know the word.
async fn ask_by_word(address: &str, credentials: &Credentials) -> Result<Option<ClusterReport>> {
    let word = send_four_letter_word(split_address(address)?, credentials.tls(), WORD);
    let reply = match async { timeout(CONNECT_TIMEOUT, word).await? }.await {
        Ok(reply) if reply == NEEDS_CREDENTIALS => {
            let report = ask_client_port(address, credentials, &Request::Status).await?;
            return Ok(Some(serde_json::from_value(report)?));
        }
        reply => {
            reply.map_err(|cause| anyhow!("cannot ask {address}: {cause:#}. Ask another member"))?
        }
    };
    Ok(serde_json::from_str(&reply).ok())
}

/// A Java server knows nothing of the others, so we ask those whose client ports it lists.
async fn ask_beside_java(address: &str, credentials: &Credentials) -> Result<ClusterReport> {
    let mut session = open_session(address, credentials, CONNECT_TIMEOUT).await?;
    let read = (path::CONFIG, false);
    let text = <&[u8]>::decode(session.require(OpCode::GET_DATA, read).await?);
    let text = String::from_utf8_lossy(text.unwrap_or_default()).into_owned();
    session.close().await;
    let advice = "Ask an Ironkeeper member, or each server with `ironkeeper status`";
    let unlisted = || {
        format!(
            "{address} is not of this release, and does not list every member's plain client port. {advice}"
        )
    };
    let membership = Membership::parse(&text).ok().with_context(unlisted)?;
    let mut members = Vec::new();
    for (id, member) in &membership.members {
        let (host, port) = Srvr::endpoint(member).with_context(unlisted)?;
        let mut report = unexamined(*id, member);
        match Srvr::ask(member).await {
            Some(srvr) => srvr.describe(&mut report),
            None => report.set_health(Health::Down, "its client port does not answer `srvr`"),
        }
        let is_ours = report
            .version
            .as_ref()
            .is_some_and(|it| it.contains("ironkeeper"));
        let other = Endpoint(host.into(), port).to_string();
        // Credentials go only where the operator has sent them.
        if is_ours && let Ok(Some(whole)) = ask_by_word(&other, &Credentials::default()).await {
            return Ok(whole);
        }
        members.push(report);
    }
    Ok(ClusterReport::new(&membership, None, members))
}

fn write_report(out: &mut dyn Write, report: &ClusterReport) -> io::Result<()> {
    let heading = ["ID", "ADDRESS", "ROLE", "VERSION", "ZXID", "LAG", "HEALTH"];
    let row = |it: &MemberReport| {
        [
            it.id.to_string(),
            or_dash(it.address.as_ref()),
            name_of(it.role),
            or_dash(it.version.as_ref()),
            or_dash(it.zxid),
            or_dash(it.lag),
            name_of(it.health),
        ]
    };
    write_table(out, heading, report.members.iter().map(row))?;
    writeln!(out)?;
    for member in &report.members {
        if let Some(detail) = &member.detail {
            writeln!(out, "Server {}: {}.", member.id, printable(detail))?;
        }
    }
    let state = name_of(report.state);
    if let [only] = &report.members[..]
        && only.role == Some(Role::Standalone)
    {
        return writeln!(
            out,
            "The server is {state}. It is standalone, so no other can take over."
        );
    }
    writeln!(
        out,
        "The ensemble is {state}. {}",
        describe_margin(report.may_fail)
    )
}

pub fn describe_margin(may_fail: Option<usize>) -> String {
    match may_fail {
        None => "No quorum serves, as far as the member that was asked can see.".into(),
        Some(0) => "One more failure may cost the quorum.".into(),
        Some(1) => "1 more voter may fail.".into(),
        Some(count) => format!("{count} more voters may fail."),
    }
}
