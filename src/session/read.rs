//! The requests that are answered from the published tree (Java's `FinalRequestProcessor`).
//!
//! Each runs under the tree's lock, and changes nothing until all that it needs is in memory.

use std::cell::Cell;
use std::sync::Arc;

use bytes::BufMut;
use jute::{
    Decode, Encode, ErrorCode, EventType, MultiHeader, OpCode, PING_XID, Permissions, Read,
    ReadRequest, SetWatchesRequest, Stat, Text, WatchRequest, Zxid,
};
use tracing::warn;

use super::outbox::{Handled, Outbox};
use super::service::ClientService;
use super::watches::{WatchKinds, Watcher};
use crate::meter::NamespaceTable;
use crate::tree::{Credentials, NameSet, Node, Unloaded, View};

/// Whatever `multiRead.maxResponseBytes` allows, a frame's length must fit in 31 bits.
const MAX_MULTI_READ_BYTES: usize = 1 << 30;
/// An event's frame, without its path.
const EVENT_BYTES: usize = 32;

pub struct ReadProcessor<'a, W> {
    pub service: &'a ClientService,
    pub watcher: &'a Arc<W>,
    pub credentials: &'a Credentials,
    pub view: &'a View<'a>,
    pub outbox: &'a mut Outbox,
    pub namespaces: &'a mut NamespaceTable,
    pub xid: i32,
    /// Whether the reply can be put off until the budget has room for it.
    pub may_wait: bool,
}

enum ReadError {
    Refused(ErrorCode),
    Unloaded,
    /// The budget lacks room for an outbox of this many bytes.
    NoRoom(usize),
}

impl From<ErrorCode> for ReadError {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

impl From<Unloaded> for ReadError {
    fn from(_: Unloaded) -> Self {
        Self::Unloaded
    }
}

/// Has the view note what a quick read will need, apart from long data.
pub fn look_ahead(view: &View, opcode: OpCode, body: &[u8]) {
    const SHORT_DATA_BYTES: i32 = 4 << 10;
    if [OpCode::GET_DATA, OpCode::EXISTS].contains(&opcode)
        && let Ok(ReadRequest { path, .. }) = ReadRequest::decode(body)
        && let Ok(Some(node)) = view.node(&path)
        && opcode == OpCode::GET_DATA
        && node.stat().data_length <= SHORT_DATA_BYTES
    {
        let _ = view.data(&path, node);
    }
}

impl<'a, W: Watcher + 'static> ReadProcessor<'a, W> {
    #[inline]
    pub fn answer(&mut self, opcode: OpCode, body: &[u8]) -> Handled {
        let checkpoint = self.outbox.checkpoint();
        let read = Read::decode(opcode, body).map_err(|_| ErrorCode::MARSHALLING_ERROR.into());
        let Err(failure) = read.and_then(|read| self.run(&read)) else {
            self.namespaces.confirm_reads();
            return Handled::Replied;
        };
        self.namespaces.discard_reads();
        self.outbox.rewind(checkpoint);
        match failure {
            ReadError::Refused(error) => {
                self.outbox.refuse(self.xid, self.view.zxid(), error);
                // Clients ignore this reply, and would wait for events that never come.
                if error == ErrorCode::QUOTA_EXCEEDED
                    && matches!(opcode, OpCode::SET_WATCHES | OpCode::SET_WATCHES2)
                {
                    warn!(session = %self.watcher.session(), "closing a connection whose watches do not fit (ironkeeper.watchLimitMb)");
                    return Handled::Closing;
                }
                Handled::Replied
            }
            ReadError::Unloaded => Handled::Unloaded,
            ReadError::NoRoom(total) => {
                self.outbox.await_budget(total);
                Handled::Postponed
            }
        }
    }

    #[inline]
    fn run(&mut self, read: &Read) -> Result<(), ReadError> {
        match read {
            Read::Exists(request) => self.exists(request),
            Read::GetData(request) => {
                let node = self.permitted(&request.path, Permissions::READ)?;
                let stat = node.stat();
                self.room_for(stat.data_length as usize)?;
                let data = self.view.data(&request.path, node)?;
                self.watch_if_asked(request, WatchKinds::DATA)?;
                self.namespaces
                    .on_read(&request.path, stat.data_length as usize);
                self.reply((data, stat))
            }
            Read::GetChildren(request) | Read::GetChildren2(request) => {
                let node = self.permitted(&request.path, Permissions::READ)?;
                let children = self.view.children(&request.path, node)?;
                let stat = matches!(read, Read::GetChildren2(_)).then(|| node.stat());
                let list = ChildList::new(&children);
                self.reply_if_room((&list, jute::Trailing(stat)))?;
                self.namespaces
                    .on_read(&request.path, list.name_bytes.get());
                self.watch_if_asked(request, WatchKinds::CHILD)
            }
            Read::GetAcl(path) => {
                let either = Permissions(Permissions::READ.0 | Permissions::ADMIN.0);
                let (node, rules) = (self.permitted(path, either)?, &self.service.rules);
                let entries = self.credentials.visible_entries(rules, node.acl());
                self.reply_if_room((entries, node.stat()))
            }
            Read::GetAllChildrenNumber(path) => {
                let node = self.permitted(path, Permissions::READ)?;
                let count = self.view.descendants(path, node)?;
                self.reply(i32::try_from(count).unwrap_or(i32::MAX))
            }
            Read::GetEphemerals(prefix) => self.ephemerals(prefix.as_deref().unwrap_or_default()),
            Read::MultiRead(reads) => self.multi_read(&reads.0),
            Read::Sync(path) => self.reply_if_room(path),
            Read::Ping(()) => {
                self.xid = PING_XID;
                self.reply(())
            }
            Read::WhoAmI(()) => self.reply_if_room(self.credentials.users()),
            Read::AddWatch(request) => {
                let kinds = WatchKinds::from_mode(request.kind);
                self.watch(&request.path, kinds.ok_or(ErrorCode::MARSHALLING_ERROR)?)?;
                self.reply(ErrorCode::OK)
            }
            Read::CheckWatches(request) => self.find_watches(request).and_then(|_| self.reply(())),
            Read::RemoveWatches(request) => {
                let (id, kinds) = (self.watcher.id(), self.find_watches(request)?);
                self.service.watches.lock().remove(id, &request.path, kinds);
                self.reply(())
            }
            Read::SetWatches(request) => {
                self.restore_watches(request).and_then(|()| self.reply(()))
            }
            Read::SetWatches2(request) => {
                self.restore_watches(&request.one_shot)?;
                for (paths, kinds) in [
                    (&request.persistent, WatchKinds::PERSISTENT),
                    (&request.recursive, WatchKinds::RECURSIVE),
                ] {
                    paths.iter().try_for_each(|path| self.watch(path, kinds))?;
                }
                self.reply(())
            }
        }
    }

    fn exists(&mut self, request: &ReadRequest) -> Result<(), ReadError> {
        if request.path.contains('\0') {
            return Err(ErrorCode::BAD_ARGUMENTS.into());
        }
        let found = self.permitted(&request.path, Permissions::READ);
        if matches!(found, Ok(_) | Err(ReadError::Refused(ErrorCode::NO_NODE))) {
            self.watch_if_asked(request, WatchKinds::DATA)?;
        }
        self.namespaces.on_read(&request.path, 0);
        self.reply(found?.stat())
    }

    fn ephemerals(&mut self, prefix: &str) -> Result<(), ReadError> {
        let is_all = matches!(prefix.trim_matches(|character| character <= ' '), "" | "/");
        let owned = self.view.ephemerals(self.watcher.session())?;
        let paths = owned.iter().filter(|it| is_all || it.starts_with(prefix));
        self.reply_if_room(Vec::<&str>::from_iter(paths.map(Box::as_ref)))
    }

    fn multi_read(&mut self, reads: &[Read]) -> Result<(), ReadError> {
        let rules = &self.service.rules;
        if reads.len() > rules.multi_read_max_ops.unwrap_or(usize::MAX) {
            return Err(ErrorCode::BAD_ARGUMENTS.into());
        }
        let most_bytes = rules.multi_read_max_bytes.min(MAX_MULTI_READ_BYTES);
        let mut results = Vec::new();
        // As in Java, the limit is on data and on names with their lengths, and not on headers.
        let (mut loaded_bytes, mut unloaded_bytes) = (0, 0);
        for read in reads {
            let (Read::GetData(request) | Read::GetChildren(request)) = read else {
                unreachable!("the parser allows no other read in a multi")
            };
            let header = MultiHeader::success(read.opcode());
            match self.permitted(&request.path, Permissions::READ) {
                Ok(node) if header.opcode == OpCode::GET_DATA => {
                    match self.view.data(&request.path, node) {
                        Ok(data) => {
                            let length = node.stat().data_length as usize;
                            loaded_bytes += length;
                            self.namespaces.on_read(&request.path, length);
                            (header, (data, node.stat())).encode(&mut results);
                        }
                        Err(Unloaded) => unloaded_bytes += node.stat().data_length as usize,
                    }
                }
                Ok(node) => match self.view.children(&request.path, node) {
                    Ok(children) => {
                        let list = ChildList::new(&children);
                        (header, &list).encode(&mut results);
                        loaded_bytes += children.len() * size_of::<i32>() + list.name_bytes.get();
                        self.namespaces
                            .on_read(&request.path, list.name_bytes.get());
                    }
                    Err(Unloaded) => {
                        unloaded_bytes += node.stat().num_children as usize * size_of::<i32>()
                    }
                },
                Err(ReadError::Refused(error)) => MultiHeader::failure(error).encode(&mut results),
                Err(ReadError::Unloaded | ReadError::NoRoom(_)) => {}
            }
            if loaded_bytes + unloaded_bytes > most_bytes {
                return Err(ErrorCode::BAD_ARGUMENTS.into());
            }
            self.room_for(results.len() + unloaded_bytes)?;
        }
        self.view.complete()?;
        self.reply((Verbatim(&results), MultiHeader::END))
    }

    /// Sets one-shot watches again after a reconnect, or fires those whose event was missed.
    fn restore_watches<'r>(&mut self, request: &'r SetWatchesRequest) -> Result<(), ReadError> {
        let lists = [&request.data, &request.exist, &request.child];
        let all = lists.into_iter().flatten();
        self.room_for(all.map(|path| EVENT_BYTES + path.len()).sum())?;
        let find = |path: &'r Text| Some((&**path, self.view.node(path).ok()?));
        let [data, exist, child] = lists.map(|it| Vec::from_iter(it.iter().filter_map(find)));
        self.view.complete()?;

        let missed = |node: Option<&Node>, event, changed_at: fn(Stat) -> Zxid| match node {
            Some(node) => (changed_at(node.stat()) > request.relative_zxid).then_some(event),
            None => Some(EventType::DELETED),
        };
        for (path, node) in data {
            let event = missed(node, EventType::DATA_CHANGED, |it| it.mzxid);
            self.fire_or_watch(path, node, event, WatchKinds::DATA)?;
        }
        for (path, node) in exist {
            let event = node.map(|_| EventType::CREATED);
            self.fire_or_watch(path, node, event, WatchKinds::DATA)?;
        }
        for (path, node) in child {
            let event = missed(node, EventType::CHILDREN_CHANGED, |it| it.pzxid);
            self.fire_or_watch(path, node, event, WatchKinds::CHILD)?;
        }
        Ok(())
    }

    /// Without READ a missed event is withheld and still uses up its watch, as in ZooKeeper 3.9.7.
    /// A node that is gone has no ACL to ask.
    fn fire_or_watch(
        &mut self,
        path: &str,
        node: Option<&Node>,
        missed: Option<EventType>,
        kinds: WatchKinds,
    ) -> Result<(), ReadError> {
        match missed {
            Some(_) if node.is_some_and(|it| self.check_acl(it, Permissions::READ).is_err()) => {}
            Some(event) => self.outbox.event(Zxid::NONE, event, path),
            None => self.watch(path, kinds)?,
        }
        Ok(())
    }

    fn find_watches(&self, request: &WatchRequest) -> Result<WatchKinds, ReadError> {
        let kinds = WatchKinds::from_type(request.kind).ok_or(ErrorCode::MARSHALLING_ERROR)?;
        match (self.service.watches.lock()).has(self.watcher.id(), &request.path, kinds) {
            true => Ok(kinds),
            false => Err(ErrorCode::NO_WATCHER.into()),
        }
    }

    #[inline]
    fn permitted(&self, path: &str, wanted: Permissions) -> Result<&'a Node, ReadError> {
        let node = self.view.node(path)?.ok_or(ErrorCode::NO_NODE)?;
        self.check_acl(node, wanted)?;
        Ok(node)
    }

    #[inline]
    fn check_acl(&self, node: &Node, wanted: Permissions) -> Result<(), ErrorCode> {
        let rules = &self.service.rules;
        self.credentials.check_acl(rules, node.acl(), wanted)
    }

    #[inline]
    fn watch_if_asked(&self, request: &ReadRequest, kinds: WatchKinds) -> Result<(), ReadError> {
        if request.watch {
            self.watch(&request.path, kinds)?;
        }
        Ok(())
    }

    fn watch(&self, path: &str, kinds: WatchKinds) -> Result<(), ReadError> {
        let mut watches = self.service.watches.lock();
        Ok(watches.add(self.watcher, path, kinds)?)
    }

    #[inline]
    fn room_for(&self, bytes: usize) -> Result<(), ReadError> {
        match self.may_wait {
            true => self.outbox.room_for(bytes).map_err(ReadError::NoRoom),
            false => Ok(()),
        }
    }

    /// Queues a reply that may be long. Call it before anything is changed.
    #[inline]
    fn reply_if_room(&mut self, body: impl Encode) -> Result<(), ReadError> {
        self.reply(body).and_then(|()| self.room_for(0))
    }

    #[inline]
    fn reply(&mut self, body: impl Encode) -> Result<(), ReadError> {
        self.outbox.reply(self.xid, self.view.zxid(), body);
        Ok(())
    }
}

struct ChildList<'a> {
    names: &'a NameSet,
    /// Known once the list is encoded, which saves a second pass over a long one.
    name_bytes: Cell<usize>,
}

impl<'a> ChildList<'a> {
    fn new(names: &'a NameSet) -> Self {
        let name_bytes = Cell::new(0);
        Self { names, name_bytes }
    }
}

impl Encode for ChildList<'_> {
    fn encode(&self, out: &mut impl BufMut) {
        (self.names.len() as i32).encode(out);
        let encoded = self.names.iter().inspect(|name| name.encode(out));
        self.name_bytes.set(encoded.map(|name| name.len()).sum());
    }
}

struct Verbatim<'a>(&'a [u8]);

impl Encode for Verbatim<'_> {
    fn encode(&self, out: &mut impl BufMut) {
        out.put_slice(self.0);
    }
}
