//! Who has asked for the transactions that are not yet applied. A transaction names only its
//! session, so the leader notes the rest, and tells its learners.

use std::collections::VecDeque;
use std::sync::Arc;

use jute::{AuthorRun, Zxid};

use crate::tree::Credentials;
use crate::tree::undo::Author;

/// With more, the oldest authors are forgotten. Other members may still know them.
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Authors {
    runs: VecDeque<(Zxid, Zxid, Author)>,
    bytes: usize,
    /// What the learners have yet to be told.
    unsent: Vec<AuthorRun>,
    last: LastSender,
    unknown: Author,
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
        for run in runs {
            let is_overtaken = |it: &mut (Zxid, Zxid, Author)| it.1 >= run.first;
            while let Some((.., author)) = self.runs.pop_back_if(is_overtaken) {
                self.bytes -= weight(&author);
            }
            let author = Author(run.author);
            self.bytes += weight(&author);
            self.runs.push_back((run.first, run.last, author));
            while self.bytes > MAX_BYTES {
                self.pop();
            }
        }
    }

    fn pop(&mut self) {
        self.bytes -= self.runs.pop_front().map_or(0, |it| weight(&it.2));
    }

    /// Call it in the order of the transactions. `own` is for a request of this server's client,
    /// of which a Java leader tells nothing.
    #[inline]
    pub fn of<'a>(
        &mut self,
        zxid: Zxid,
        own: impl FnOnce() -> Option<&'a Arc<Credentials>>,
    ) -> &Author {
        while self.runs.front().is_some_and(|it| it.1 < zxid) {
            self.pop();
        }
        if self.runs.front().is_some_and(|it| it.0 <= zxid) {
            return &self.runs[0].2;
        }
        match own() {
            Some(credentials) => self.last.author(credentials),
            None => &self.unknown,
        }
    }
}

fn weight(author: &Author) -> usize {
    size_of::<(Zxid, Zxid, Author)>() + author.0.len()
}
