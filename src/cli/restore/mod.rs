//! `ironkeeper restore`.

mod acls;
mod compare;
mod plan;
mod quotas;
mod report;
#[cfg(test)]
mod tests;
mod transactions;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use jute::{ErrorCode, Zxid};
use tracing::{info, warn};

use super::exit::{ExitError, NEWER_KEPT};
use super::history::{HistoryReader, Moment, Past};
use super::output::Output;
use super::settings::ZooCfg;
use super::source;
use super::target::{parse_path, show_progress};
use crate::admin::control::{Refused, Request};
use crate::admin::{Encoded, Hex};
use crate::client::ClientError;
use crate::config::Config;
use compare::{Comparison, Findings};
use plan::{Action, Obstacle, Step};
use report::{Report, StepReport};
use transactions::{Leader, Transaction};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    config: ZooCfg,

    /// The root of the subtree to put back
    #[arg(long, value_parser = parse_path)]
    path: String,

    /// The moment: a zxid, before:ZXID, a time, or an age such as 10m
    #[arg(long, value_name = "WHEN", value_parser = Moment::parse, required_unless_present = "from")]
    at: Option<Moment>,

    /// Take the subtree from this snapshot or data directory
    #[arg(long, value_name = "BACKUP")]
    from: Option<PathBuf>,

    /// The dataLogDir that goes with that data directory
    #[arg(long, value_name = "DIRECTORY", requires = "from")]
    log_dir: Option<PathBuf>,

    /// Put the subtree at this path instead
    #[arg(long, value_name = "OTHER_PATH", value_parser = parse_path)]
    into: Option<String>,

    /// Also overwrite and delete what is newer. Ephemerals always stay
    #[arg(long)]
    overwrite: bool,

    /// Only show what would be done
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    output: Output,
}

pub fn run(options: &Options) -> Result<(), ExitError> {
    let config = options.config.load_or_default()?;
    // Whoever may not restore, or cannot yet, is told before a long backup is read.
    let history = current_history(&config)?;
    let wanted = match (&options.from, options.at.unwrap_or(Moment::Now)) {
        (None, moment) => Past::of_server(&config.storage, &config, moment, history),
        (Some(backup), moment) => {
            let log_dir = options.log_dir.as_deref();
            let (source, _) = source::open(backup, log_dir, &options.config.defines)?;
            Past::at(&source, &config, moment)
        }
    };
    let wanted = &mut wanted?;
    let history = current_history(&config)?;
    let report = history.report().expect("a server has answered");
    let leader = Leader {
        takes_terms: report.takes_restores,
        max_request_bytes: report.max_request_bytes,
    };
    let live = &mut Past::of_server(&config.storage, &config, Moment::Now, history)?;
    let root = options.into.as_ref().unwrap_or(&options.path);
    let mut comparison = Comparison {
        wanted,
        live,
        may_overwrite: options.overwrite,
        is_backup: options.from.is_some(),
        findings: Findings::default(),
    };
    let steps = comparison.steps(&options.path, root)?;
    let transactions = transactions::build(&steps, leader)?;
    let report = Report {
        findings: comparison.findings,
        at: Hex(wanted.tree.zxid.0),
        undo: undo_command(options, root, live.stored)?,
        dry_run: options.dry_run,
        transactions: transactions.len(),
        steps: steps.iter().map(StepReport::of).collect(),
    };
    if !options.output.json {
        options.output.print(&(), |out| report.write_steps(out))?;
    }
    if report.findings.has_unknown_counters && !transactions.is_empty() {
        warn!(
            "the history does not reach back to the backup. If a node was deleted before the \
             history begins, the versions and sequence numbers that it gave since may come again"
        );
    }
    if let (false, 1.., Some(history)) = (options.dry_run, transactions.len(), &live.history) {
        let advice = report.advice(options.at.is_some());
        match options.output.json {
            true => info!("{advice}"),
            false => options.output.print(&(), |out| writeln!(out, "{advice}"))?,
        }
        write(history, root, transactions).map_err(|cause| anyhow!("{cause:#}. {advice}"))?;
    }
    (options.output).print(&report, |out| report.write_outcome(root, out))?;
    match options.dry_run {
        true => Ok(()),
        false => require_none_kept(&steps).map_err(|cause| ExitError(NEWER_KEPT, cause)),
    }
}

/// It leaves any parents that the restore creates, since clients may have written below them.
fn undo_command(options: &Options, root: &str, zxid: Zxid) -> Result<String> {
    let (zoo_cfg, zxid) = (options.config.zoo_cfg.to_string_lossy(), zxid.to_string());
    let words = [
        "ironkeeper",
        "restore",
        &zoo_cfg,
        "--path",
        root,
        "--at",
        &zxid,
        "--overwrite",
    ];
    Ok(shlex::try_join(words)?)
}

fn current_history(config: &Config) -> Result<HistoryReader<'static>> {
    let history = HistoryReader::of_host(&config.storage)?;
    ensure!(
        history.report().is_some_and(|it| it.is_current),
        "this server has no leader, or has not caught up with it. See `ironkeeper status --cluster`"
    );
    Ok(history)
}

fn write(server: &HistoryReader, root: &str, transactions: Vec<Transaction>) -> Result<()> {
    let (count, mut shown_at) = (transactions.len(), Instant::now());
    for (
        index,
        Transaction {
            opcode,
            body,
            paths,
        },
    ) in transactions.into_iter().enumerate()
    {
        let request = Request::Restore {
            root: root.into(),
            opcode: opcode.0,
            body: Encoded(body),
        };
        let written = server.ask(&request).and_then(|refused| match refused {
            Some(Refused(index, code)) => Err(explain(ErrorCode(code), paths.get(index))),
            None => Ok(()),
        });
        written.with_context(|| {
            format!("the restore has stopped after {index} of {count} transactions")
        })?;
        if shown_at.elapsed() >= PROGRESS_INTERVAL {
            shown_at = Instant::now();
            show_progress(&format!("written {} of {count} transactions", index + 1));
        }
    }
    Ok(())
}

fn explain(code: ErrorCode, path: Option<&String>) -> anyhow::Error {
    let path = path.map_or("", String::as_str);
    let cause = match code {
        ErrorCode::BAD_VERSION
        | ErrorCode::NODE_EXISTS
        | ErrorCode::NO_NODE
        | ErrorCode::NOT_EMPTY => {
            "a client has changed it or its parent meanwhile, and that write is kept".into()
        }
        ErrorCode::QUOTA_EXCEEDED => {
            "it exceeds a hard quota, so raise or restore that first".into()
        }
        ErrorCode::UNIMPLEMENTED => "it is a TTL node, which needs extendedTypesEnabled".into(),
        ErrorCode::MARSHALLING_ERROR => "it is too long for jute.maxbuffer".into(),
        _ => ClientError::new(code, None).to_string(),
    };
    anyhow!("{path:?}: {cause}")
}

fn require_none_kept(steps: &[Step]) -> Result<()> {
    let count = |obstacle| {
        steps
            .iter()
            .filter(|it| it.action == Action::Keep(obstacle))
            .count()
    };
    let newer = count(Obstacle::NoOverwrite);
    ensure!(
        newer == 0,
        "newer nodes were kept: {newer}. `ironkeeper diff` shows their data, and --overwrite \
         replaces or deletes them"
    );
    let owned = count(Obstacle::Ephemeral);
    ensure!(
        owned == 0,
        "nodes were kept because of ephemerals: {owned}. End their sessions, and run this again"
    );
    Ok(())
}
