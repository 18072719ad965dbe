//! What a restore tells the operator.

use std::io::{self, Write};

use itertools::Itertools;
use serde::Serialize;

use super::compare::Findings;
use super::plan::{Action, Obstacle, Step};
use crate::admin::Hex;
use crate::cli::history::show_time;
use crate::cli::output::printable;

#[derive(Serialize)]
pub struct Report {
    pub at: Hex,
    /// The command that takes the restore back.
    pub undo: String,
    pub dry_run: bool,
    pub transactions: usize,
    #[serde(flatten)]
    pub findings: Findings,
    pub steps: Vec<StepReport>,
}

#[derive(Serialize)]
pub struct StepReport {
    action: &'static str,
    path: String,
    /// What is there now, if that goes or is in the way.
    #[serde(skip_serializing_if = "Option::is_none")]
    newer: Option<String>,
}

impl StepReport {
    pub fn of(step: &Step) -> Self {
        let action = match step.action {
            Action::Create => "create",
            Action::Overwrite => "overwrite",
            Action::Replace => "replace",
            Action::Delete => "delete",
            Action::Raise => "raise",
            Action::Keep(_) => "keep",
        };
        let live = step.live.as_ref().filter(|_| step.action != Action::Raise);
        let newer = live.map(|live| {
            let what = match &step.wanted {
                _ if live.is_ephemeral() => "an ephemeral",
                None => "a newer node",
                Some(it) if it.lifetime() != live.lifetime() => "a node of another kind",
                Some(it) if it.has_contents_of(live) => "the same data and ACL",
                Some(it) if it.data == live.data => "a newer ACL",
                Some(it) if it.has_acl_of(live) => "newer data",
                Some(_) => "newer data and a newer ACL",
            };
            let is_blocked =
                step.action == Action::Keep(Obstacle::Ephemeral) && !live.is_ephemeral();
            format!(
                "{what}{}; version {}, {} bytes, written at {}",
                if is_blocked {
                    ", with an ephemeral below it"
                } else {
                    ""
                },
                live.stat.version,
                live.data_length(),
                show_time(live.stat.mtime)
            )
        });
        let is_below_one = matches!(step.action, Action::Keep(_)) && step.live.is_none();
        Self {
            action,
            path: step.path.clone(),
            newer: newer.or(is_below_one.then(|| "an ephemeral is above it".into())),
        }
    }
}

impl Report {
    pub fn write_steps(&self, out: &mut dyn Write) -> io::Result<()> {
        for StepReport {
            action,
            path,
            newer,
        } in &self.steps
        {
            let newer = newer
                .as_ref()
                .map(|it| format!(" ({it})"))
                .unwrap_or_default();
            writeln!(out, "{action:9} {}{newer}", printable(path))?;
        }
        out.flush()
    }

    /// What an operator needs if the restore is cut short, or was a mistake.
    pub fn advice(&self, has_moment: bool) -> String {
        let again = has_moment.then(|| format!(" with --at {}", self.at));
        let (again, undo) = (again.unwrap_or_default(), printable(&self.undo));
        format!("If this is interrupted, run it again{again}. To undo it: {undo}")
    }

    pub fn write_outcome(&self, root: &str, out: &mut dyn Write) -> io::Result<()> {
        let counts = self
            .steps
            .iter()
            .counts_by(|it| it.action)
            .into_iter()
            .sorted();
        let mut counts = counts.map(|(action, count)| format!("{action} {count}"));
        let (root, at, counts) = (printable(root), self.at, counts.join(", "));
        match (self.transactions, self.dry_run) {
            (0, _) if self.steps.is_empty() => {
                writeln!(out, "There is nothing to restore in {root} from zxid {at}.")
            }
            (0, false) => writeln!(out, "Nothing was changed: {counts}."),
            (count, true) => writeln!(
                out,
                "A dry run for zxid {at}: {counts}. Transactions: {count}."
            ),
            (count, false) => writeln!(
                out,
                "Restored {root} from zxid {at}: {counts}. Transactions: {count}."
            ),
        }?;
        for root in &self.findings.nested_quotas_left_out {
            let root = printable(root);
            writeln!(
                out,
                "The quota of {root} does not come back: there is one above or below it now."
            )?;
        }
        match self.findings.ephemerals_left_out {
            0 => Ok(()),
            count => writeln!(out, "Ephemerals, which do not come back: {count}."),
        }
    }
}
