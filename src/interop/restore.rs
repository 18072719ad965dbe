//! Makes a backup the server's history, with no sessions, in an epoch above every history that it
//! replaces.

use anyhow::{Context, bail, ensure};
use jute::{Encode, EnsembleRecord, Epoch, LastVoters, Zxid};
use tracing::{info, warn};

use super::directory::{Epochs, JavaDirectories};
use super::migration;
use super::source::Source;
use crate::config::Config;
use crate::store::{LOG, ReadOnlyStore, TREES};

/// Leaves room for the elections to come.
const MAX_EPOCH: Epoch = Epoch(1 << 30);

pub struct RestoreOptions {
    /// Whether data that the server has may be given up.
    pub replace: bool,
    pub epoch: Option<Epoch>,
    /// Whether a snapshot that mixes earlier and later states will do.
    pub allow_fuzzy: bool,
    /// Whether the other members may start empty, and take their data from this one.
    pub stands_alone: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the snapshot is fuzzy: {0}. Java took it during writes, so it mixes earlier and later states. \
     Import Java's dataDir instead, with --log-dir if it had a dataLogDir: the logs make the tree \
     exact. To take the snapshot as it is, give `ironkeeper import` --allow-fuzzy, or the restore \
     command ?allowFuzzy=true"
)]
pub struct FuzzySnapshot(&'static str);

/// Gives the zxid that the server starts from.
pub fn restore(config: &Config, source: &Source, options: &RestoreOptions) -> anyhow::Result<Zxid> {
    let java = JavaDirectories::of(&config.storage);
    if let Source::Java(source) = source {
        ensure!(
            !source.list()?.logs.is_empty(),
            "{}: it holds no log. Name the source's dataLogDir with --log-dir, or name a snapshot \
             file to import that alone",
            source.logs.display()
        );
    }
    ReadOnlyStore::open(&config.storage).with_context(|| {
        format!("the server's own data cannot be read; move {TREES} and {LOG} away first")
    })?;
    let mut base = Zxid::ZERO;
    migration::with_directories(config, |directories| {
        let (log, found) = (&directories.log, java.list()?);
        ensure!(
            options.replace || (log.migration().is_none() && found.first().is_none()),
            "{}: it holds data already; --replace gives that up",
            config.storage.data_dir.display()
        );
        if found.first().is_some() {
            migration::require_java_stopped(config)?;
        }
        let (accepted, current) = log.epochs();
        let named = found.snapshots.iter().chain(&found.logs);
        let known = named.map(|file| file.zxid.epoch()).chain([
            accepted,
            current,
            log.last().epoch(),
            java.epochs()?.accepted,
        ]);
        let known = known.fold(Epoch(0), Epoch::max);
        // A wrong option should not wait for a long import to be refused.
        choose_epoch(options, known)?;

        let mut loaded = source.load(directories.create_tree()?, config)?;
        if let Some(evidence) = loaded.fuzziness {
            ensure!(options.allow_fuzzy, FuzzySnapshot(evidence));
            warn!("importing a fuzzy snapshot, as asked: {evidence}");
        }
        let epoch = choose_epoch(options, known.max(loaded.epochs.accepted))?;
        let sessions = loaded.import.sessions();
        base = first_zxid(epoch, loaded.base, loaded.import.digest(), sessions.len());
        // A client that resumed its session would count on writes and locks that are gone.
        for &session in &sessions {
            loaded.import.close_session(session, base)?;
        }
        info!(sessions = sessions.len(), "ended every session");
        (loaded.base, loaded.is_blank) = (base, false);
        loaded.epochs = Epochs::default().with(base);
        let mut record = EnsembleRecord {
            last_voters: match options.stands_alone {
                true => LastVoters::Alone,
                false => LastVoters::Current,
            },
            ..directories.log.record().clone()
        };
        // So that a member with another id is refused, until this one is confirmed again too.
        record.identity.proposed_in = epoch;
        migration::take_over(&config.storage, directories, &java, loaded, record)?;
        migration::finish_migration(&mut directories.log, &java)
    })?;
    Ok(base)
}

/// Members take a shared zxid for a shared history. So this one depends on the backup, and is far
/// from the start of the epoch, which a leader may have used too.
fn first_zxid(epoch: Epoch, backup: Zxid, digest: u64, sessions: usize) -> Zxid {
    const LEAST_COUNTER: u32 = 1 << 30;
    let fingerprint = crc32fast::hash(&((backup, digest), sessions as u64).to_bytes());
    Zxid(epoch.start().0 + i64::from(LEAST_COUNTER + fingerprint % LEAST_COUNTER))
}

fn choose_epoch(options: &RestoreOptions, known: Epoch) -> anyhow::Result<Epoch> {
    // The lost history may have gone on for epochs that nothing here knows of, and its clients
    // and members must find this one newer. The minutes since 1970 outrun any count of elections.
    let minutes = jiff::Timestamp::now().as_second().max(0) / 60;
    let suggested = Epoch((minutes as i32).max(known.0.saturating_add(1)));
    let epoch = match options.epoch {
        Some(epoch) => epoch,
        None if options.stands_alone => suggested,
        None => bail!(
            "an ensemble is restored as a whole: stop every member, and import the same backup on \
             each with the same epoch, such as --epoch {suggested}"
        ),
    };
    ensure!(
        known < epoch && epoch <= MAX_EPOCH,
        "the epoch must be above {known} and at most {MAX_EPOCH}, such as --epoch {suggested}"
    );
    Ok(epoch)
}
