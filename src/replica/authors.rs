//! Who has asked for the transactions that are not yet applied. A transaction names only its
//! session, so the leader notes the rest, and tells its learners.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use jute::{AuthorRun, Zxid};

use crate::tree::Credentials;
use crate::tree::undo::Author;

/// With more, the oldest authors are forgotten. Other members may still know them.
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Authors {
    runs: VecDeque<KnownRun>,
    bytes: usize,
    /// What the learners have yet to be told.
    unsent: Vec<AuthorRun>,
    last: LastSender,
    unknown: Author,
}

struct KnownRun {
    zxids: RangeInclusive<Zxid>,
    author: Author,
}

impl KnownRun {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.author.0.len()
    }
}

/// Requests come in runs from one sender, so the last one's author is kept.
#[derive(Default)]
struct LastSender(Arc<Credentials>, Author);

impl LastSender {
    #[inline]
    fn author(&mut self, credentials: &Arc<Credentials>) -> &Author {
        if !Arc::ptr_eq(&self.0, credentials) {
            if !self.1.is_known() || self.0.identities() != credentials.identities() {
                self.1 = Author::of(credentials);
            }
            self.0 = credentials.clone();
        }
        &self.1
    }
}

impl Authors {
    /// For a leader. Call [`Self::add`] with the unsent runs before the transaction is applied.
    #[inline]
    pub fn on_proposed(&mut self, zxid: Zxid, credentials: &Arc<Credentials>) {
        let Author(author) = self.last.author(credentials);
        match self.unsent.last_mut() {
            Some(run) if run.last.next() == zxid && run.author.as_ptr() == author.as_ptr() => {
                run.last = zxid
            }
            _ => self.unsent.push(AuthorRun {
                first: zxid,
                last: zxid,
                author: author.clone(),
            }),
        }
    }

    pub fn take_unsent(&mut self) -> Vec<AuthorRun> {
        std::mem::take(&mut self.unsent)
    }

    pub fn add(&mut self, runs: Vec<AuthorRun>) {
        for AuthorRun {
            first,
            last,
            author,
        } in runs
        {
            while let Some(overtaken) = self.runs.pop_back_if(|it| *it.zxids.end() >= first) {
                self.bytes -= overtaken.bytes();
            }
            let (zxids, author) = (first..=last, Author(author));
            let run = KnownRun { zxids, author };
            self.bytes += run.bytes();
            self.runs.push_back(run);
            while self.bytes > MAX_BYTES {
                self.pop();
            }
        }
    }

    fn pop(&mut self) {
        self.bytes -= self.runs.pop_front().map_or(0, |it| it.bytes());
    }

    /// Call it in the order of the transactions. `own` is for a request of this server's client,
    /// of which a Java leader tells nothing.
    #[inline]
    pub fn of<'a>(
        &mut self,
        zxid: Zxid,
        own: impl FnOnce() -> Option<&'a Arc<Credentials>>,
    ) -> &Author {
        while self.runs.front().is_some_and(|it| *it.zxids.end() < zxid) {
            self.pop();
        }
        if self.runs.front().is_some_and(|it| it.zxids.contains(&zxid)) {
            return &self.runs[0].author;
        }
        match own() {
            Some(credentials) => self.last.author(credentials),
            None => &self.unknown,
        }
    }
}
