//! Reading the published tree without touching the disk under its lock.
//!
//! A read runs against a [`View`]. If memory lacks something, the read fails as [`Unloaded`], and
//! its caller lets go of the lock, fetches what was missing into [`Loads`], and runs it again.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;

use jute::{Buffer, SessionId, Zxid};

use super::cache::CacheEntry;
use super::published::PartialTxn;
use super::scans::ScanResult;
use super::{Loads, Lookup, Missing, NameList, NodeEvent, Published, Tree};
use crate::tree::{Data, Node, StorageError, path};

/// A read needs something that is not in memory. The view has noted what.
#[derive(Debug, Clone, Copy)]
pub struct Unloaded;

pub struct View<'a> {
    published: &'a Published,
    zxid: Zxid,
    loads: Option<&'a Loads>,
    missing: RefCell<Vec<Missing>>,
    has_used_loads: Cell<bool>,
}

impl<'a> View<'a> {
    pub fn new(published: &'a Published, loads: Option<&'a Loads>) -> Self {
        Self {
            published,
            zxid: published.summary.zxid,
            loads,
            missing: RefCell::default(),
            has_used_loads: false.into(),
        }
    }

    /// For a reader that has held a version pin since that transaction. It may read only nodes and
    /// their data, unless the transaction is the last one published.
    pub fn as_of(self, zxid: Zxid) -> Self {
        Self { zxid, ..self }
    }

    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    /// The event that a watch on this node's data has missed, if the view is of the past.
    pub fn first_later_data_event(&self, path: &str) -> Option<NodeEvent> {
        let is_past = self.zxid < self.published.summary.zxid;
        is_past.then(|| self.published.first_data_event_after(path, self.zxid))?
    }

    /// Fails if anything so far was missing. A read of many nodes asks for them all before it
    /// calls this, so that they are fetched together.
    pub fn complete(&self) -> Result<(), Unloaded> {
        let is_complete = self.missing.borrow().is_empty();
        is_complete.then_some(()).ok_or(Unloaded)
    }

    /// Brings these nodes and their data into the processor's cache.
    pub fn warm_up<'p>(&self, paths: impl Iterator<Item = &'p str>) {
        self.published.warm_up_reads(paths);
    }

    /// Whether the cache lacked anything that was asked for.
    pub fn has_used_loads(&self) -> bool {
        self.has_used_loads.get()
    }

    pub fn into_missing(self) -> Vec<Missing> {
        self.missing.into_inner()
    }

    #[inline]
    pub fn node(&self, path: &str) -> Result<Option<&'a Node>, Unloaded> {
        let path = path::resolve(path);
        match self.published.lookup_as_of(path, self.zxid) {
            Lookup::Present(node) => Ok(Some(node)),
            Lookup::Absent => Ok(None),
            Lookup::Unknown => self
                .loaded(|loads| loads.nodes.get(path), || Missing::Node(path.into()))
                .map(Option::as_ref),
        }
    }

    #[inline]
    pub fn data(&self, path: &str, node: &'a Node) -> Result<Buffer<'a>, Unloaded> {
        self.shared_data(path, node).map(Data::bytes)
    }

    #[inline]
    pub fn shared_data(&self, path: &str, node: &'a Node) -> Result<Data<'a>, Unloaded> {
        if let Some(data) = node.data() {
            return Ok(data);
        }
        let path = path::resolve(path);
        let find = |loads: &'a Loads| loads.data.get(path)?.as_ref();
        self.loaded(find, || Missing::Data(path.into()))
            .map(Data::Long)
    }

    pub fn children(&self, path: &str, node: &Node) -> Result<Cow<'a, NameList>, Unloaded> {
        let path = path::resolve(path);
        self.wait_for_partial(|it| it.parents.contains(path))?;
        match self
            .published
            .cache
            .get(path)
            .and_then(CacheEntry::children)
        {
            Some(names) => Ok(Cow::Borrowed(names)),
            None if node.children == 0 => Ok(Cow::default()),
            None => self.names(Missing::Children(path.into())).map(Cow::Owned),
        }
    }

    pub fn ephemerals(&self, session: SessionId) -> Result<NameList, Unloaded> {
        self.wait_for_partial(|_| true)?;
        self.names(Missing::Ephemerals(session))
    }

    pub fn descendants(&self, path: &str, node: &Node) -> Result<i64, Unloaded> {
        let all = self.published.summary.nodes.cast_signed();
        match path {
            // Under its empty name, Java counts the root among its own descendants.
            "" => return Ok(all),
            path::ROOT => return Ok(all - 1),
            _ if node.children == 0 => return Ok(0),
            _ => {}
        }
        self.wait_for_partial(|_| true)?;
        match self.scanned(Missing::Descendants(path.into()))? {
            ScanResult::Count(further_down) => Ok(i64::from(node.children) + further_down),
            ScanResult::Names(_) => unreachable!("descendants are counted"),
        }
    }

    /// Notes that a request has got its reply, and so needs none of the loads any more.
    #[inline]
    pub fn on_answered(&self) {
        if let Some(loads) = self.loads {
            loads.has_answered.store(true, Relaxed);
        }
    }

    fn wait_for_partial(&self, matters: impl FnOnce(&PartialTxn) -> bool) -> Result<(), Unloaded> {
        match self.published.partial.as_ref().is_some_and(matters) {
            true => self.loaded(|_| None, || Missing::RestOfTxn),
            false => Ok(()),
        }
    }

    fn names(&self, subject: Missing) -> Result<NameList, Unloaded> {
        match self.scanned(subject)? {
            ScanResult::Names(names) => Ok(names),
            ScanResult::Count(_) => unreachable!("children and ephemerals are listed"),
        }
    }

    fn scanned(&self, subject: Missing) -> Result<ScanResult, Unloaded> {
        self.loaded(|loads| loads.found(&subject), || subject.clone())
    }

    fn loaded<T>(
        &self,
        find: impl FnOnce(&'a Loads) -> Option<T>,
        missing: impl FnOnce() -> Missing,
    ) -> Result<T, Unloaded> {
        self.has_used_loads.set(true);
        self.loads.and_then(find).ok_or_else(|| {
            self.missing.borrow_mut().push(missing());
            Unloaded
        })
    }
}

impl Tree {
    /// Runs a read again and again, loading what it lacks. It may block on storage.
    pub fn query<T>(&self, read: impl Fn(&View) -> Result<T, Unloaded>) -> Result<T, StorageError> {
        self.query_with(&mut Loads::new(self), read)
    }

    /// Like [`Self::query`], for a read that recurs: what it needed stays in the cache.
    pub fn query_and_cache<T>(
        &self,
        read: impl Fn(&View) -> Result<T, Unloaded>,
    ) -> Result<T, StorageError> {
        let mut loads = Loads::new(self);
        let answer = self.query_with(&mut loads, read)?;
        loads.share(self);
        Ok(answer)
    }

    fn query_with<T>(
        &self,
        loads: &mut Loads,
        read: impl Fn(&View) -> Result<T, Unloaded>,
    ) -> Result<T, StorageError> {
        loop {
            let published = self.read();
            let view = View::new(&published, Some(loads));
            if let Ok(answer) = read(&view) {
                return Ok(answer);
            }
            let missing = view.into_missing();
            drop(published);
            loads.fetch(self, missing)?;
        }
    }
}
