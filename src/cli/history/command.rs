//! The command line of `ironkeeper history`, and its three uses.

use std::num::NonZeroUsize;

use anyhow::{Result, anyhow};
use jute::Zxid;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::changes::Changes;
use super::moment::{Moment, show_time};
use super::reader::{Earliest, HistoryReader, NotCovered};
use crate::admin::control::Request;
use crate::admin::members::Unanswered;
use crate::cli::exit::{DEGRADED, ExitError};
use crate::cli::output::{Output, printable, write_table};
use crate::cli::rows::{RowWriter, print_rows};
use crate::cli::target::{Target, parse_path};
use crate::store::HistoryRange;
use crate::tree::Subtree;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,

    /// The node whose changes to list, with those below it. Without it, show how far back each
    /// member's history reaches
    #[arg(value_parser = parse_path)]
    path: Option<String>,

    /// How many levels below PATH to list. 0 is the node alone [default: all]
    #[arg(long, requires = "path")]
    depth: Option<usize>,

    /// Only changes after this moment: a zxid, a time, or an age such as 10m
    #[arg(long, value_name = "WHEN", value_parser = Moment::parse, requires = "path")]
    since: Option<Moment>,

    /// Only changes up to this moment
    #[arg(long, value_name = "WHEN", value_parser = Moment::parse, requires = "path")]
    until: Option<Moment>,

    /// Only the newest N changes
    #[arg(long, value_name = "N", requires = "path")]
    limit: Option<NonZeroUsize>,

    /// Leave out the nodes' data
    #[arg(long, requires = "path")]
    no_data: bool,

    /// Delete the whole history, on every member
    #[arg(long, conflicts_with = "path")]
    purge: bool,

    #[command(flatten)]
    output: Output,
}

pub fn run(options: &Options) -> Result<(), ExitError> {
    if options.purge {
        return purge(options);
    }
    let route = options.target.route(true)?;
    let mut history = HistoryReader::of_server(|request| route.ask(request).map_err(|it| it.1))?;
    let report = history.report().expect("a server has answered");
    let latest = Zxid(report.stored);
    if !report.is_current {
        warn!("this server has no leader, so it may lack the latest changes");
    }
    let Some(root) = &options.path else {
        return Ok(show_reach(&history, latest, &options.output)?);
    };
    let (root, depth) = (root.clone(), options.depth);
    let list = |rows: &mut RowWriter| {
        list(
            &mut history,
            &Subtree { root, depth },
            latest,
            options,
            rows,
        )
    };
    Ok(print_rows(options.output.json, list)?)
}

fn list(
    history: &mut HistoryReader,
    subtree: &Subtree,
    latest: Zxid,
    options: &Options,
    rows: &mut RowWriter,
) -> Result<()> {
    let until = history.resolve(options.until.unwrap_or(Moment::Now), latest)?;
    let since = match (options.since, history.earliest(latest)) {
        (Some(moment), _) => history.resolve(moment, latest)?,
        (None, Some(earliest)) => earliest.zxid,
        (None, None) => return Err(history.not_covered(Moment::Now, latest).into()),
    };
    let mut room = options.limit.map_or(usize::MAX, NonZeroUsize::get);
    let mut changes = Changes::new(history, subtree, since, until.max(since));
    while room > 0 {
        let page = match changes.next_page() {
            Ok(Some(page)) => page,
            // The oldest file may give way while the listing is on its way there.
            Err(cause) if !cause.is::<NotCovered>() || options.since.is_some() => {
                return Err(cause);
            }
            _ => break,
        };
        for change in page.iter().take(room) {
            rows.add(&change.to_row(!options.no_data))?;
            room -= 1;
        }
        rows.flush()?;
    }
    rows.finish()?;
    if let (None, 1.., Some(it)) = (options.since, room, history.earliest(latest)) {
        info!(
            "the history begins after zxid {}, at {}",
            it.zxid,
            show_time(it.time_ms)
        );
    }
    Ok(())
}

fn show_reach(history: &HistoryReader, latest: Zxid, output: &Output) -> std::io::Result<()> {
    let unanswered = history
        .report()
        .map_or(&[][..], |it| &it.members.unanswered);
    let cells = |it: &HistoryRange| {
        [
            show_time(it.since_ms),
            it.after.to_string(),
            it.through.to_string(),
        ]
    };
    let member = |(id, ranges): (&i64, &Vec<HistoryRange>)| {
        let range = |[since, after, through]: [String; 3]| json!({"since": since, "after": after, "through": through});
        json!({"id": id, "ranges": Value::from_iter(ranges.iter().map(cells).map(range))})
    };
    let earliest = history
        .earliest(latest)
        .map(|Earliest { zxid, time_ms }| (zxid.to_string(), show_time(time_ms)));
    let answer = json!({
        "earliest": earliest.as_ref().map(|(zxid, time)| json!({"zxid": zxid, "time": time})),
        "latest": latest.to_string(),
        "members": Value::from_iter(history.ranges.iter().map(member)),
        "unanswered": unanswered,
    });
    output.print(&answer, |out| {
        let rows = history.ranges.iter().flat_map(|(id, ranges)| {
            let none = ranges.is_empty().then(|| ["-"; 3].map(String::from));
            let rows = ranges.iter().map(cells).chain(none);
            rows.map(move |[since, after, through]| [id.to_string(), since, after, through])
        });
        write_table(out, ["SERVER", "SINCE", "AFTER ZXID", "THROUGH ZXID"], rows)?;
        for member in unanswered {
            writeln!(out, "Not known: {}.", printable(&member.to_string()))?;
        }
        match &earliest {
            Some((zxid, time)) => writeln!(out, "The earliest moment is zxid {zxid}, or {time}."),
            None => writeln!(out, "No history reaches the present."),
        }
    })
}

fn purge(options: &Options) -> Result<(), ExitError> {
    let unanswered: Vec<Unanswered> = options.target.ask(&Request::PurgeHistory)?;
    let answer = json!({"unanswered": unanswered});
    options
        .output
        .print(&answer, |out| match unanswered.is_empty() {
            true => writeln!(out, "The history is deleted."),
            false => writeln!(
                out,
                "The history is deleted on the members that have answered."
            ),
        })?;
    unanswered.first().map_or(Ok(()), |member| {
        let cause = anyhow!("{member}. Purge again when it serves");
        Err(ExitError(DEGRADED, cause))
    })
}
