//! Reading the published tree without touching the disk under its lock.
//!
//! A read runs against a [`View`]. If memory lacks something, the read fails as [`Unloaded`], and
//! its caller lets go of the lock, fetches what was missing into [`Loads`], and runs it again.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

use ahash::{HashMap, HashSet};
use jute::{Buffer, SessionId};

use super::cache::CacheEntry;
use super::descendant_count::DescendantCount;
use super::published::ReadPin;
use super::{Lookup, NameSet, Published, Tree};
use crate::tree::{Node, Records, StorageError, keys, path};

/// A read needs something that is not in memory. The view has noted what.
#[derive(Debug, Clone, Copy)]
pub struct Unloaded;

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Missing {
    Node(path::Path),
    Data(path::Path),
    Children(path::Path),
    Ephemerals(SessionId),
    Descendants(path::Path),
}

pub struct View<'a> {
    published: &'a Published,
    loads: Option<&'a Loads>,
    missing: RefCell<Vec<Missing>>,
    has_used_loads: Cell<bool>,
}

/// What one reader has fetched from storage.
///
/// While its read pin is held, no flush batch is retired that storage lacked when the pin was
/// taken. So whatever is stale here is superseded in memory, where a view looks first.
pub struct Loads {
    read_pin: ReadPin,
    nodes: HashMap<path::Path, Option<Node>>,
    data: HashMap<path::Path, Option<Arc<[u8]>>>,
    children: HashMap<path::Path, NameSet>,
    ephemerals: HashMap<SessionId, NameSet>,
    descendants: Option<Arc<DescendantCount>>,
}

impl<'a> View<'a> {
    pub fn new(published: &'a Published, loads: Option<&'a Loads>) -> Self {
        Self {
            published,
            loads,
            missing: RefCell::default(),
            has_used_loads: false.into(),
        }
    }

    pub fn zxid(&self) -> jute::Zxid {
        self.published.summary.zxid
    }

    /// Fails if anything so far was missing. A read of many nodes asks for them all before it
    /// calls this, so that they are fetched together.
    pub fn complete(&self) -> Result<(), Unloaded> {
        let is_complete = self.missing.borrow().is_empty();
        is_complete.then_some(()).ok_or(Unloaded)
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
        match self.published.lookup(path) {
            Lookup::Present(node) => Ok(Some(node)),
            Lookup::Absent => Ok(None),
            Lookup::Unknown => self
                .loaded(|loads| loads.nodes.get(path), || Missing::Node(path.into()))
                .map(Option::as_ref),
        }
    }

    #[inline]
    pub fn data(&self, path: &str, node: &'a Node) -> Result<Buffer<'a>, Unloaded> {
        if node.content.is_loaded() {
            return Ok(node.content.bytes.as_deref());
        }
        let path = path::resolve(path);
        let find = |loads: &'a Loads| loads.data.get(path)?.as_deref();
        self.loaded(find, || Missing::Data(path.into())).map(Some)
    }

    pub fn children(&self, path: &str, node: &Node) -> Result<Cow<'a, NameSet>, Unloaded> {
        let path = path::resolve(path);
        if let Some(names) = self
            .published
            .cache
            .get(path)
            .and_then(CacheEntry::children)
        {
            return Ok(Cow::Borrowed(names));
        }
        if node.children == 0 {
            return Ok(Cow::default());
        }
        let stored = self.loaded(
            |loads| loads.children.get(path),
            || Missing::Children(path.into()),
        )?;
        Ok(self.corrected(&keys::children(path), stored))
    }

    pub fn ephemerals(&self, session: SessionId) -> Result<Cow<'a, NameSet>, Unloaded> {
        let stored = self.loaded(
            |loads| loads.ephemerals.get(&session),
            || Missing::Ephemerals(session),
        )?;
        Ok(self.corrected(&keys::ephemerals(session), stored))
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
        let count = self.loaded(
            |loads| loads.descendants.as_ref().filter(|it| &*it.path == path),
            || Missing::Descendants(path.into()),
        )?;
        Ok(count.current(&self.published.unwritten))
    }

    fn loaded<T: ?Sized>(
        &self,
        find: impl FnOnce(&'a Loads) -> Option<&'a T>,
        missing: impl FnOnce() -> Missing,
    ) -> Result<&'a T, Unloaded> {
        self.has_used_loads.set(true);
        self.loads.and_then(find).ok_or_else(|| {
            self.missing.borrow_mut().push(missing());
            Unloaded
        })
    }

    fn corrected(&self, prefix: &[u8], stored: &'a NameSet) -> Cow<'a, NameSet> {
        let mut names = Cow::Borrowed(stored);
        if self.published.unwritten.under(prefix).next().is_some() {
            self.published.correct(prefix, names.to_mut());
        }
        names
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

impl Loads {
    pub fn new(tree: &Tree) -> Self {
        Self {
            read_pin: tree.read().read_pin.clone(),
            nodes: HashMap::default(),
            data: HashMap::default(),
            children: HashMap::default(),
            ephemerals: HashMap::default(),
            descendants: None,
        }
    }

    /// Blocks on storage.
    pub fn fetch(&mut self, tree: &Tree, missing: Vec<Missing>) -> Result<(), StorageError> {
        let mut paths = Vec::new();
        for item in HashSet::from_iter(missing) {
            match item {
                Missing::Node(path) => paths.push(path),
                Missing::Data(path) => {
                    let key = keys::data(&path);
                    let data = tree.missed().get(&key)?.map(Arc::from);
                    // A write can take the record away, but then memory has the answer.
                    if self.data.insert(path, data).is_some() {
                        return Err(StorageError::bad_record(&key));
                    }
                }
                Missing::Children(path) => {
                    let names = tree.load_names(&keys::children(&path))?;
                    self.children.insert(path, names);
                }
                Missing::Ephemerals(session) => {
                    let paths = tree.load_names(&keys::ephemerals(session))?;
                    self.ephemerals.insert(session, paths);
                }
                Missing::Descendants(path) => {
                    self.count_descendants(tree, &*tree.storage.snapshot(), path)?;
                }
            }
        }
        let nodes = tree.load_nodes(&paths)?;
        self.nodes.extend(paths.into_iter().zip(nodes));
        Ok(())
    }

    /// `snapshot` was made under the read pin, which is given up before the scan.
    pub(in crate::tree) fn count_descendants(
        &mut self,
        tree: &Tree,
        snapshot: &dyn Records,
        path: path::Path,
    ) -> Result<(), StorageError> {
        let count = Arc::new(DescendantCount::new(path, snapshot)?);
        let mut published = tree.write();
        published.counts.retain(|other| other.strong_count() > 0);
        published.counts.push(Arc::downgrade(&count));
        drop((published, std::mem::take(&mut self.read_pin)));
        count.scan(snapshot)?;
        // All other loads were good only under that pin.
        *self = Self::new(tree);
        self.descendants = Some(count);
        Ok(())
    }

    /// Leaves what was fetched in the cache, for the next reader.
    pub fn share(self, tree: &Tree) {
        if self.nodes.is_empty() && self.data.is_empty() && self.children.is_empty() {
            return;
        }
        let mut published = tree.write();
        for (path, node) in self.nodes {
            published.cache.offer_node(path, node);
        }
        for (path, data) in self.data {
            if let Some(data) = data {
                published.cache.offer_data(&path, data);
            }
        }
        for (path, mut names) in self.children {
            published.correct(&keys::children(&path), &mut names);
            published.cache.offer_children(&path, names);
        }
        published.cache.make_room();
    }
}
