//! The four-letter words. Tools parse these texts by pattern and by line position.

mod listings;
pub(super) mod reports;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Admin, Effort, NOT_SERVING, facts};
use crate::server::status::{Mode, Status};
use crate::server::{Word, WordHandler};

/// It is followed by a mask of eight bytes.
const SET_MASK: &str = "stmk";

#[derive(Clone, Copy)]
enum Reply {
    /// At once, and without a quorum too.
    Always(fn(&Admin) -> String),
    Serving(Effort, fn(&Admin, &Status) -> String),
}

#[rustfmt::skip]
const WORDS: [(&str, Reply); 18] = {
    use {Effort::*, Reply::*};
    [
        ("conf", Serving(Glance, reports::conf)),
        ("cons", Serving(Listing, |admin, _| listings::connections(admin, true) + "\n")),
        ("crst", Serving(Listing, |admin, _| {
            admin.monitor.reset_connections();
            "Connection stats reset.\n".into()
        })),
        ("dirs", Serving(Glance, reports::dirs)),
        ("dump", Serving(Listing, |admin, _| listings::dump(admin))),
        ("envi", Always(|_| envi())),
        ("gtmk", Always(|admin| admin.trace_mask.load(Relaxed).to_string())),
        ("hash", Serving(Listing, |admin, _| listings::digests(admin))),
        ("isro", Always(|admin| isro(admin.monitor.mode()).into())),
        ("mntr", Serving(Glance, |admin, status| {
            reports::mntr(status, &admin.monitor.disk(&admin.config.storage))
        })),
        ("ruok", Always(|_| "imok".into())),
        ("srst", Serving(Glance, |admin, _| {
            admin.monitor.meter.reset();
            "Server stats reset.\n".into()
        })),
        ("srvr", Serving(Glance, |_, status| reports::srvr(status, ""))),
        ("stat", Serving(Glance, |admin, status| {
            let clients = format!("Clients:\n{}\n", listings::connections(admin, false));
            reports::srvr(status, &clients)
        })),
        (SET_MASK, Always(|admin| admin.trace_mask.load(Relaxed).to_string())),
        ("wchc", Serving(Listing, |admin, _| listings::watches_by_session(admin))),
        ("wchp", Serving(Listing, |admin, _| listings::watches_by_path(admin))),
        ("wchs", Serving(Listing, |admin, _| {
            let [connections, paths, all] = admin.watch_summary();
            format!("{connections} connections watching {paths} paths\nTotal watches:{all}\n")
        })),
    ]
};

pub fn word_handler(admin: Arc<Admin>) -> WordHandler {
    Arc::new(move |input| {
        let known = WORDS
            .into_iter()
            .find(|(word, _)| input.starts_with(word.as_bytes()));
        let Some((word, reply)) = known else {
            return Word::None;
        };
        if !is_allowed(&admin, word) {
            let refusal = format!("{word} is not executed because it is not in the whitelist.\n");
            return Word::Answer(Box::pin(std::future::ready(refusal)));
        }
        if word == SET_MASK {
            let Some(mask) = input[word.len()..].first_chunk() else {
                return Word::Unfinished;
            };
            admin.trace_mask.store(i64::from_be_bytes(*mask), Relaxed);
        }
        Word::Answer(Box::pin(answer(admin.clone(), reply)))
    })
}

async fn answer(admin: Arc<Admin>, reply: Reply) -> String {
    match reply {
        Reply::Always(answer) => answer(&admin),
        Reply::Serving(effort, answer) => {
            let job = move |admin: &Admin| match admin.monitor.status() {
                status if status.mode().is_some() => answer(admin, &status),
                _ => format!("{NOT_SERVING}\n"),
            };
            admin.work(effort, job).await
        }
    }
}

fn is_allowed(admin: &Admin, word: &str) -> bool {
    let mut allowed = admin.config.admin.allowed_words();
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
    let lines =
        facts::environment().map(|(key, value)| format!("{key}={}\n", value.escape_debug()));
    format!("Environment:\n{}", lines.concat())
}
