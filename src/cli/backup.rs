//! `ironkeeper backup`.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::Serialize;
use tempfile::NamedTempFile;

use super::exit::ExitError;
use super::output::{Output, printable};
use super::target::{HostServer, show_progress};
use crate::admin::Hex;
use crate::admin::control::{Request, SentBackup};
use crate::interop::{self, BackupDirectory};
use crate::store::files::{self, AtPath};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const UNWRITABLE: &str = "no backup was taken, and none deleted. Check that the directory or its \
    parent exists, can be written by this user, and has room";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    server: HostServer,

    #[command(flatten)]
    output: Output,

    /// The directory for the file. It is made if its parent exists
    #[arg(long, value_name = "DIR")]
    to: PathBuf,

    /// Then delete this server's older backups there, so that N are left. Without it, none
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,

    /// Print nothing unless the backup fails
    #[arg(long, short, conflicts_with = "json")]
    quiet: bool,
}

#[derive(Serialize)]
struct Report {
    file: String,
    zxid: Hex,
    nodes: u64,
    bytes: u64,
    deleted: Vec<String>,
}

pub fn run(options: &Options) -> Result<(), ExitError> {
    let server = &options.server;
    let progress = |line: &str| _ = (!options.quiet).then(|| show_progress(line));
    let owner: String = server.ask(&Request::BackupOwner)?;
    let directory = BackupDirectory::open(&options.to, &owner).context(UNWRITABLE)?;
    let mut download = Download {
        draft: directory.begin().context(UNWRITABLE)?,
        bytes: 0,
        shown_at: Instant::now(),
        progress: &progress,
    };
    let to = text_of(&std::path::absolute(&options.to)?);
    let sent: SentBackup = server.ask_for_bytes(&Request::Backup { to }, &mut download)?;
    let Download { draft, bytes, .. } = download;
    (draft.as_file().sync_all().at(draft.path())).context(UNWRITABLE)?;
    progress("reading the file back");
    read_back(&draft, &sent).context(
        "no backup was taken, and none deleted. Check the directory's disk, and run `ironkeeper \
         verify`. The file has failed its check",
    )?;
    let path = directory
        .finish(draft, Timestamp::now())
        .context(UNWRITABLE)?;

    let file = text_of(&path);
    let noted = server.ask::<()>(&Request::NoteBackup { file: file.clone() });
    let pruned = (options.keep).map(|keep| directory.prune(keep.get(), &path));
    let deleted = pruned.transpose().with_context(|| {
        format!("{file} is complete, but an older backup was not deleted. Delete that by hand")
    })?;
    noted.map_err(|ExitError(code, cause)| {
        let context = format!("{file} is complete, but the server's metric does not show it");
        ExitError(code, cause.context(context))
    })?;
    let report = Report {
        file,
        zxid: sent.zxid,
        nodes: sent.nodes,
        bytes,
        deleted: deleted.iter().flatten().map(|it| text_of(it)).collect(),
    };
    match options.quiet {
        true => Ok(()),
        false => Ok(options
            .output
            .print(&report, |out| describe(&report, out))?),
    }
}

fn read_back(draft: &NamedTempFile, sent: &SentBackup) -> anyhow::Result<()> {
    files::drop_cached_pages(draft.as_file());
    let found = interop::summarize_snapshot(draft.path(), sent.max_txn_bytes)?;
    ensure!(
        sent.matches(&found),
        "its nodes do not add up to the server's digest"
    );
    Ok(())
}

fn text_of(path: &Path) -> String {
    path.to_string_lossy().into()
}

fn describe(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let Report {
        zxid, nodes, bytes, ..
    } = report;
    let file = printable(&report.file);
    writeln!(
        out,
        "Wrote {file}: {nodes} nodes at zxid {zxid}, {bytes} bytes."
    )?;
    (report.deleted.iter()).try_for_each(|it| writeln!(out, "Deleted {}.", printable(it)))
}

struct Download<'a> {
    draft: NamedTempFile,
    bytes: u64,
    shown_at: Instant,
    progress: &'a dyn Fn(&str),
}

impl Write for Download<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.draft.write(bytes);
        let count = written.map_err(|cause| io::Error::other(format!("{UNWRITABLE}: {cause}")))?;
        self.bytes += count as u64;
        if self.shown_at.elapsed() >= PROGRESS_INTERVAL {
            self.shown_at = Instant::now();
            (self.progress)(&format!("written {} MiB", self.bytes >> 20));
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
