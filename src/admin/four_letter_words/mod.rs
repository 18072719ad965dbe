//! The four-letter words. Tools parse these texts by pattern and by line position.

mod keeper;
mod listings;
pub(super) mod reports;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Admin, Cost, NOT_SERVING, cluster, info};
use crate::server::status::{Mode, Status};
use crate::server::{FourLetterWord, WordHandler};
use crate::tree::{Credentials, StorageError};

/// This word is followed by a mask of eight bytes.
const SET_MASK: &str = "stmk";

#[derive(Clone, Copy)]
enum WordAction {
    /// Answers at once, and without a quorum too.
    Always(fn(&Admin) -> String),
    Serving(Cost, fn(&Admin, &Status) -> String),
    /// Shows only the paths that the caller could list.
    Paths(fn(&Admin, &Credentials) -> Result<String, StorageError>),
}

#[rustfmt::skip]
const WORDS: [(&str, WordAction); 21] = {
    use {Cost::*, WordAction::*};
    [
        ("apiv", Always(|_| crate::session::keeper::API_VERSION.into())),
        ("conf", Serving(Fixed, reports::conf)),
        ("cons", Serving(Listing, |admin, _| listings::connections(admin, true) + "\n")),
        ("crst", Serving(Listing, |admin, _| {
            admin.monitor.connections.reset();
            "Connection stats reset.\n".into()
        })),
        ("dirs", Serving(Fixed, reports::dirs)),
        ("dump", Paths(listings::dump)),
        ("envi", Always(|_| envi())),
        ("ftfl", Serving(Fixed, |_, status| keeper::ftfl(status))),
        ("gtmk", Always(|admin| admin.trace_mask.load(Relaxed).to_string())),
        ("hash", Serving(Listing, |admin, _| listings::digests(admin))),
        ("isro", Always(|admin| isro(admin.monitor.mode()).into())),
        ("lgif", Serving(Fixed, |_, status| keeper::lgif(status))),
        ("mntr", Serving(Fixed, |admin, status| reports::mntr(keeper::mntr(admin, status)))),
        ("ruok", Always(|_| "imok".into())),
        ("srst", Serving(Fixed, |admin, _| {
            admin.monitor.meter.reset();
            "Server stats reset.\n".into()
        })),
        ("srvr", Serving(Fixed, |_, status| reports::srvr(status, ""))),
        ("stat", Serving(Fixed, |admin, status| {
            let clients = format!("Clients:\n{}\n", listings::connections(admin, false));
            reports::srvr(status, &clients)
        })),
        (SET_MASK, Always(|admin| admin.trace_mask.load(Relaxed).to_string())),
        ("wchc", Paths(listings::watches_by_session)),
        ("wchp", Paths(listings::watches_by_path)),
        ("wchs", Serving(Listing, |admin, _| {
            let [connections, paths, all] = admin.watch_summary();
            format!("{connections} connections watching {paths} paths\nTotal watches:{all}\n")
        })),
    ]
};

pub fn four_letter_word_handler(admin: Arc<Admin>) -> WordHandler {
    Arc::new(move |input, address, subject| {
        let credentials = || {
            let mut credentials = Credentials::of_peer(address.to_canonical());
            if let Some(subject) = subject {
                // A subject that is too long to be an id only gives none.
                let _ = credentials.certify(&admin.config.rules, subject.into());
            }
            credentials
        };
        if input.starts_with(cluster::WORD.as_bytes()) {
            return FourLetterWord::Answer(Box::pin(cluster_report(admin.clone(), credentials())));
        }
        let is_given = |(word, _): &(&str, _)| input.starts_with(word.as_bytes());
        let Some((word, action)) = WORDS.into_iter().find(is_given) else {
            return FourLetterWord::None;
        };
        if !is_allowed(&admin, word) {
            let refusal = format!("{word} is not executed because it is not in the whitelist.\n");
            return FourLetterWord::Answer(Box::pin(std::future::ready(refusal)));
        }
        if word == SET_MASK {
            let Some(mask) = input[word.len()..].first_chunk() else {
                return FourLetterWord::Unfinished;
            };
            admin.trace_mask.store(i64::from_be_bytes(*mask), Relaxed);
        }
        FourLetterWord::Answer(Box::pin(answer(admin.clone(), action, credentials())))
    })
}

/// Like `srvr` it needs no place on the whitelist. Unlike `srvr` it honours `enforce.auth.enabled`.
async fn cluster_report(admin: Arc<Admin>, credentials: Credentials) -> String {
    if !credentials.is_admitted(&admin.config.rules) {
        return cluster::NEEDS_CREDENTIALS.into();
    }
    let report = serde_json::to_string(&cluster::recent_report(&admin).await);
    report.expect("a report is JSON") + "\n"
}

async fn answer(admin: Arc<Admin>, action: WordAction, credentials: Credentials) -> String {
    let text = match action {
        WordAction::Always(report) => return report(&admin),
        WordAction::Serving(cost, report) => {
            let job = move |admin: &Admin| Some(report(admin, &admin.serving_status()?));
            admin.run_blocking(cost, job).await
        }
        WordAction::Paths(list) => {
            let job = move |admin: &Admin| admin.monitor.mode().map(|_| list(admin, &credentials));
            let listing = admin.run_blocking(Cost::Listing, job).await;
            listing.transpose().unwrap_or_else(|cause| {
                tracing::error!("a four-letter word cannot read the tree: {cause}");
                Some("The tree cannot be read; see the server's log\n".into())
            })
        }
    };
    text.unwrap_or_else(|| format!("{NOT_SERVING}\n"))
}

fn is_allowed(admin: &Admin, word: &str) -> bool {
    let config = admin.monitor.config();
    let mut allowed = config.admin.allowed_words();
    allowed.any(|it| it == word || it == "*")
}

fn isro(mode: Option<Mode>) -> &'static str {
    match mode {
        Some(Mode::ReadOnly) => "ro",
        Some(_) => "rw",
        None => "null",
    }
}

fn envi() -> String {
    let lines = info::environment().map(|(key, value)| format!("{key}={}\n", value.escape_debug()));
    format!("Environment:\n{}", lines.concat())
}
