//! `ironkeeper verify`.

use std::io::{self, Write};

use anyhow::anyhow;

use super::exit::{BAD_DATA_DIRECTORY, DEGRADED, ExitError, TREES_DIFFER};
use super::output::{Output, name_of, or_dash, write_table};
use super::target::HostServer;
use crate::admin::control::{Difference, MemberResult, MemberVerdict, Request, VerifyReport};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    server: HostServer,

    #[command(flatten)]
    output: Output,
}

pub fn run(options: &Options) -> Result<(), ExitError> {
    let report: VerifyReport = options.server.ask(&Request::Verify)?;
    options
        .output
        .print(&report, |out| describe(&report, out))?;
    let worst = report.members.iter().map(|it| it.result).max();
    let named = report.members.iter().filter(|it| Some(it.result) == worst);
    let named = Vec::from_iter(named.map(|it| format!("server {}", it.id))).join(", ");
    let (code, advice) = match worst.unwrap_or(MemberResult::NotVerified) {
        MemberResult::Verified => return Ok(()),
        MemberResult::NotVerified => (
            DEGRADED,
            format!("not verified: {named}. See the reason, and `ironkeeper status --cluster`"),
        ),
        MemberResult::Damaged if report.members.len() == 1 => (
            BAD_DATA_DIRECTORY,
            "the server's files are damaged. Before you stop it, copy what you need with a \
             client, and try `ironkeeper backup`. Then restore the newest backup"
                .into(),
        ),
        MemberResult::Damaged => (
            BAD_DATA_DIRECTORY,
            format!("the files of {named} are damaged. {REBUILD}"),
        ),
        MemberResult::Undecided => (
            TREES_DIFFER,
            "the trees differ, and no majority says which is right. Start the members that are \
             down, or compare the listed nodes with `ironkeeper inspect`"
                .into(),
        ),
        MemberResult::Differs => (
            TREES_DIFFER,
            format!("the tree of {named} differs from the majority's. {REBUILD}"),
        ),
    };
    Err(ExitError(code, anyhow!(advice)))
}

const REBUILD: &str = "See that a verified member leads, and rebuild one member at a time, as \
    \"Find damage\" in the manual says";

fn describe(report: &VerifyReport, out: &mut dyn Write) -> io::Result<()> {
    if let Some(zxid) = report.zxid {
        writeln!(out, "The trees on disk at zxid {zxid}:")?;
    }
    let member = |it: &MemberVerdict| {
        let (result, reason) = (name_of(it.result), it.reason.clone().unwrap_or_default());
        [
            it.id.to_string(),
            result.replace('-', " "),
            or_dash(it.nodes),
            reason,
        ]
    };
    let members = report.members.iter().map(member);
    write_table(out, ["SERVER", "RESULT", "NODES", "REASON"], members)?;
    if report.differences.is_empty() {
        return Ok(());
    }
    let difference = |it: &Difference| {
        let what = Vec::from_iter(it.what.iter().map(name_of)).join(", ");
        let remark = if it.is_decided { "" } else { " (no majority)" };
        [
            list(&it.servers),
            what,
            list(&it.against) + remark,
            it.path.clone(),
        ]
    };
    writeln!(out)?;
    let differences = report.differences.iter().map(difference);
    write_table(
        out,
        ["SERVER", "DIFFERS IN", "AGAINST", "PATH"],
        differences,
    )?;
    if report.is_truncated {
        writeln!(out, "More paths differ than are listed.")?;
    }
    Ok(())
}

fn list(ids: &[i64]) -> String {
    Vec::from_iter(ids.iter().map(i64::to_string)).join(", ")
}
