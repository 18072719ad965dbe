//! The requests that are answered from the published tree (Java's `FinalRequestProcessor`).
//!
//! Each runs under the tree's lock, and changes nothing until all that it needs is in memory.

use jute::{
    Decode, Encode, ErrorCode, ListFilter, MultiHeader, OpCode, PING_XID, Permissions, Read,
    ReadRequest, Stat, Text, Trailing, WatchRequest, Write, Zxid,
};
use tracing::warn;

use super::batch_read::{BatchRead, Found, TooLong, least_list_bytes};
use super::budget::FREE_BYTES;
use super::events::EVENT_BYTES;
use super::keeper::{self, Dialect, VirtualNode};
use super::outbox::{Handled, Outbox};
use super::read_error::ReadError;
use super::reply_parts::ReplyParts;
use super::request::{Request, Route};
use super::service::ClientService;
use super::set_watches::{SetWatchesCursor, WatchList};
use super::submission::leading_path;
use super::watcher::{WatchError, Watcher};
use super::watches::WatchKinds;
use crate::meter::NamespaceTable;
use crate::tree::{Credentials, NameList, Node, Published, View, path, run_check};

/// However long a list is and whatever the settings allow, a frame's length must fit in 31 bits.
const MAX_REPLY_BYTES: usize = 1 << 30;
/// Once its batches have looked at this many nodes, a connection lets go of the lock and its thread.
const NODES_PER_TURN: usize = 4096;

pub struct ReadProcessor<'a> {
    pub service: &'a ClientService,
    pub watcher: &'a mut Watcher,
    pub set_watches: &'a mut SetWatchesCursor,
    pub credentials: &'a Credentials,
    pub dialect: &'a mut Dialect,
    pub view: &'a View<'a>,
    pub outbox: &'a mut Outbox,
    pub namespaces: &'a mut NamespaceTable,
    /// How many nodes batches have looked at in this turn of the connection.
    pub batch_nodes: &'a mut usize,
    pub xid: i64,
    /// Whether the reply can be put off until the budget has room for it.
    pub may_wait: bool,
}

/// Brings the nodes that these quick reads name into the processor's cache, all at once.
pub fn warm_up<'a>(published: &Published, requests: impl Iterator<Item = &'a Request>) {
    let reads = requests.filter(|it| it.route == Route::Quick);
    published.warm_up_reads(reads.filter_map(|it| leading_path(&it.body)));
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

impl<'a> ReadProcessor<'a> {
    #[inline]
    pub fn answer(&mut self, opcode: OpCode, body: &[u8]) -> Handled {
        let checkpoint = self.outbox.checkpoint();
        let restores_watches = matches!(opcode, OpCode::SET_WATCHES | OpCode::SET_WATCHES2);
        let result = match restores_watches {
            true => self.restore_watches(opcode, body),
            false => self.run(opcode, body).map(|()| Handled::Replied),
        };
        let failure = match result {
            Ok(handled) => {
                self.namespaces.confirm_reads();
                self.view.on_answered();
                return handled;
            }
            Err(failure) => failure,
        };
        self.namespaces.discard_reads();
        self.outbox.rewind(checkpoint);
        match failure {
            ReadError::Refused(error) => {
                self.view.on_answered();
                self.outbox.refuse(self.xid, self.view.zxid(), error);
                // Clients ignore this reply, and would wait for events that never come.
                if error == ErrorCode::QUOTA_EXCEEDED && restores_watches {
                    warn!(session = %self.watcher.session(), "closing a connection whose watches do not fit (ironkeeper.watchLimitMb)");
                    return Handled::Closing;
                }
                Handled::Replied
            }
            ReadError::Unloaded => Handled::Unloaded,
            ReadError::NextTurn => Handled::Unfinished,
            ReadError::NoRoom(total) => {
                self.outbox.await_budget(total);
                Handled::Postponed
            }
        }
    }

    #[inline]
    fn run(&mut self, opcode: OpCode, body: &[u8]) -> Result<(), ReadError> {
        if opcode.is_check() {
            return self.check(&Write::decode(opcode, body)?);
        }
        match &Read::decode(opcode, body)? {
            Read::Exists(request) | Read::GetData(request)
                if let Some(node) = VirtualNode::at(&request.path, *self.dialect) =>
            {
                self.virtual_node(node, request, opcode == OpCode::GET_DATA)
            }
            Read::Exists(request) => self.exists(request),
            Read::GetData(request) => self.data(request),
            Read::GetChildren(request) => self.children(request, false),
            Read::GetChildren2(request) => self.children(request, true),
            Read::FilteredList(it) if it.filter == ListFilter::All => {
                self.children(&it.parent, true)
            }
            read @ (Read::FilteredList(_) | Read::ListWithData(_) | Read::ListRecursive(_)) => {
                self.listing(read)
            }
            Read::GetAcl(path) => {
                let node = self.permitted(path, Permissions::READ | Permissions::ADMIN)?;
                let acl = (self.credentials).visible_acl(&self.service.rules, node.acl());
                self.room_for(acl.len())?;
                self.reply_in_parts(|body| {
                    body.put_encoded(acl);
                    body.put(node.stat());
                })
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
                self.xid = PING_XID.into();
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
                (self.watcher).remove(&request.path, self.find_watches(request)?);
                self.reply(())
            }
            Read::SetWatches(_) | Read::SetWatches2(_) => unreachable!("it goes in slices"),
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

    #[inline]
    fn data(&mut self, request: &ReadRequest) -> Result<(), ReadError> {
        let node = self.permitted(&request.path, Permissions::READ)?;
        let (stat, length) = (node.stat(), node.stat().data_length as usize);
        self.room_for(length)?;
        let data = self.view.shared_data(&request.path, node)?;
        self.watch_if_asked(request, WatchKinds::DATA)?;
        self.namespaces.on_read(&request.path, length);
        if length <= FREE_BYTES {
            return self.reply((data.bytes(), stat));
        }
        self.reply_in_parts(|body| {
            body.put_data(data);
            body.put(stat);
        })
    }

    fn children(&mut self, request: &ReadRequest, has_stat: bool) -> Result<(), ReadError> {
        let node = self.permitted(&request.path, Permissions::READ)?;
        // A list that could not be sent is not loaded.
        self.room_for(least_list_bytes(node))?;
        let names = self.view.children(&request.path, node)?;
        self.room_for(names.encoded_bytes())?;
        self.watch_if_asked(request, WatchKinds::CHILD)?;
        self.namespaces.on_read(&request.path, names.name_bytes());
        self.reply_with_names(&names, has_stat.then(|| node.stat()))
    }

    fn ephemerals(&mut self, prefix: &str) -> Result<(), ReadError> {
        let mut paths = self.view.ephemerals(self.watcher.session())?;
        if !matches!(prefix.trim_matches(|character| character <= ' '), "" | "/") {
            paths = paths.starting_with(prefix);
        }
        self.room_for(paths.encoded_bytes())?;
        self.reply_with_names(&paths, None)
    }

    /// ZooKeeper's form has two kinds of read, sets no watches, and gives a failure a body.
    fn multi_read(&mut self, reads: &[Read]) -> Result<(), ReadError> {
        let is_keeper = *self.dialect == Dialect::Keeper;
        let is_zookeepers = |it: &Read| matches!(it, Read::GetData(_) | Read::GetChildren(_));
        if !is_keeper && !reads.iter().all(is_zookeepers) {
            return Err(ErrorCode::MARSHALLING_ERROR.into());
        }
        if reads.len() > self.service.rules.multi_read_max_ops.unwrap_or(usize::MAX) {
            return Err(ErrorCode::BAD_ARGUMENTS.into());
        }
        let (results, mut body) = (self.find_all(reads)?, ReplyParts::default());
        for (read, found) in reads.iter().zip(&results) {
            let header = MultiHeader::success(match read.opcode() {
                OpCode::FILTERED_LIST => OpCode::GET_CHILDREN2,
                other => other,
            });
            match *found {
                Found::Refused(error) if is_keeper => body.put(MultiHeader { error, ..header }),
                Found::Refused(error) => body.put(MultiHeader::failure(error)),
                _ => {
                    body.put(header);
                    self.put_found(read, found, &mut body);
                }
            }
        }
        body.put(MultiHeader::END);
        self.view.complete()?;
        if is_keeper {
            let mut each = reads.iter().zip(&results);
            each.try_for_each(|(read, found)| self.watch_found(read, found))?;
        }
        self.reply_in_parts(|parts| *parts = body)
    }

    /// One of Keeper's listings, outside a `multiRead`.
    fn listing(&mut self, read: &Read) -> Result<(), ReadError> {
        let (results, mut body) = (
            self.find_all(std::slice::from_ref(read))?,
            ReplyParts::default(),
        );
        if let Found::Refused(error) = results[0] {
            return Err(error.into());
        }
        self.put_found(read, &results[0], &mut body);
        self.view.complete()?;
        self.watch_found(read, &results[0])?;
        self.reply_in_parts(|parts| *parts = body)
    }

    fn find_all<'r>(&mut self, reads: &'r [Read]) -> Result<Vec<Found<'r>>, ReadError>
    where
        'a: 'r,
    {
        if *self.batch_nodes >= NODES_PER_TURN {
            return Err(ReadError::NextTurn);
        }
        let mut batch = BatchRead::new(self.view, &self.service.rules, self.credentials);
        let results = batch.find_all(reads);
        *self.batch_nodes += batch.nodes();
        let results = results.map_err(|TooLong| ErrorCode::BAD_ARGUMENTS)?;
        self.room_for(batch.reply_bytes())?;
        // Data is loaded only for a reply whose length is settled.
        self.view.complete()?;
        Ok(results)
    }

    fn put_found(&mut self, read: &Read, found: &Found, body: &mut ReplyParts) {
        let bytes = found.put(self.view, body);
        if let Some((path, _)) = read.target() {
            self.namespaces.on_read(path, bytes);
        }
    }

    /// Sets the watch that the read would set if it came alone.
    fn watch_found(&mut self, read: &Read, found: &Found) -> Result<(), ReadError> {
        let Some((path, true)) = read.target() else {
            return Ok(());
        };
        match (read, found) {
            (Read::Exists(_), Found::Refused(ErrorCode::NO_NODE)) => {
                self.watch(path, WatchKinds::DATA)
            }
            (_, Found::Refused(_)) => Ok(()),
            (Read::Exists(_) | Read::GetData(_), _) => self.watch(path, WatchKinds::DATA),
            _ => self.watch(path, WatchKinds::CHILD),
        }
    }

    fn check(&mut self, check: &Write) -> Result<(), ReadError> {
        let path = check.path().filter(|it| path::is_valid(it));
        let stat = match self.permitted(path.ok_or(ErrorCode::BAD_ARGUMENTS)?, Permissions::READ) {
            Err(ReadError::Refused(ErrorCode::NO_NODE)) => None,
            found => Some(found?.stat()),
        };
        run_check(check, stat)?;
        self.reply(())
    }

    /// Answers an `exists`, or with `wants_data` a `getData`, for a path that Keeper reserves.
    #[cold]
    fn virtual_node(
        &mut self,
        node: VirtualNode,
        request: &ReadRequest,
        wants_data: bool,
    ) -> Result<(), ReadError> {
        let asks_for_flags = wants_data && node.has_flags();
        if self.view.node(keeper::ROOT)?.is_some() {
            // Real flags mean the same to ClickHouse, whose first two requests look for them. A tool
            // that meets them later is only walking the tree.
            if asks_for_flags && self.xid <= 2 && self.view.node(&request.path)?.is_some() {
                *self.dialect = Dialect::Keeper;
            }
            return if wants_data {
                self.data(request)
            } else {
                self.exists(request)
            };
        }
        let data = match node {
            VirtualNode::FeatureFlags => self.service.keeper_flags().to_bytes(),
            VirtualNode::ApiVersion => keeper::API_VERSION.into(),
            VirtualNode::MaxRequestSize => self.service.max_frame_bytes.to_string().into(),
            VirtualNode::Config => {
                let config = self.permitted(path::CONFIG, Permissions::READ)?;
                keeper::config_text(self.view.data(path::CONFIG, config)?.unwrap_or_default())
                    .into()
            }
        };
        self.watch_if_asked(request, WatchKinds::DATA)?;
        if asks_for_flags {
            *self.dialect = Dialect::Keeper;
        }
        let stat = Stat {
            data_length: data.len() as i32,
            ..Stat::default()
        };
        self.reply((Trailing(wants_data.then_some(&data[..])), stat))
    }

    /// Sets a slice of watches again after a reconnect, or fires those whose event was missed.
    fn restore_watches(&mut self, opcode: OpCode, body: &[u8]) -> Result<Handled, ReadError> {
        let slice = self.set_watches.slice(opcode, body)?;
        let each = || slice.watches.iter();
        self.room_for(each().map(|(_, path)| EVENT_BYTES + path.len()).sum())?;
        let find = |(list, path): &(WatchList, Text)| match list.is_one_shot() {
            true => self.view.node(path).unwrap_or_default(),
            false => None,
        };
        let nodes = Vec::from_iter(each().map(find));
        self.view.complete()?;

        for ((list, path), node) in each().zip(nodes) {
            match list.missed(node, slice.seen) {
                // Without READ a missed event is withheld and still uses up its watch, as in
                // ZooKeeper 3.9.7. A node that is gone has no ACL to ask.
                Some(_)
                    if node.is_some_and(|it| self.check_acl(it, Permissions::READ).is_err()) => {}
                Some(event) => self.outbox.event(Zxid::NONE, event, path),
                None => self.watch(path, list.kinds())?,
            }
        }
        *self.set_watches = slice.next.unwrap_or_default();
        match slice.next {
            Some(_) => Ok(Handled::Unfinished),
            None => self.reply(()).map(|()| Handled::Replied),
        }
    }

    fn find_watches(&self, request: &WatchRequest) -> Result<WatchKinds, ReadError> {
        let kinds = WatchKinds::from_type(request.kind).ok_or(ErrorCode::MARSHALLING_ERROR)?;
        match self.watcher.has(&request.path, kinds) {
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
    fn watch_if_asked(
        &mut self,
        request: &ReadRequest,
        kinds: WatchKinds,
    ) -> Result<(), ReadError> {
        if request.watch {
            self.watch(&request.path, kinds)?;
        }
        Ok(())
    }

    fn watch(&mut self, path: &str, kinds: WatchKinds) -> Result<(), ReadError> {
        self.watcher
            .add(self.view, path, kinds)
            .map_err(|it| match it {
                WatchError::Refused(code) => ReadError::Refused(code),
                WatchError::Behind => ReadError::NextTurn,
            })
    }

    #[inline]
    fn room_for(&self, bytes: usize) -> Result<(), ReadError> {
        match self.may_wait {
            _ if bytes > MAX_REPLY_BYTES => Err(ErrorCode::BAD_ARGUMENTS.into()),
            true => self.outbox.room_for(bytes).map_err(ReadError::NoRoom),
            false => Ok(()),
        }
    }

    /// Queues a reply that may be long. Call it before anything is changed.
    #[inline]
    fn reply_if_room(&mut self, body: impl Encode) -> Result<(), ReadError> {
        self.reply(body).and_then(|()| self.room_for(0))
    }

    fn reply_with_names(&mut self, names: &NameList, stat: Option<Stat>) -> Result<(), ReadError> {
        if names.encoded_bytes() <= FREE_BYTES {
            return self.reply((names, Trailing(stat)));
        }
        self.reply_in_parts(|body| {
            body.put_names(names);
            body.put(Trailing(stat));
        })
    }

    /// Nothing may fail after this, since such a reply cannot be taken back.
    fn reply_in_parts(&mut self, fill: impl FnOnce(&mut ReplyParts)) -> Result<(), ReadError> {
        let mut body = ReplyParts::default();
        fill(&mut body);
        self.outbox.reply_in_parts(self.xid, self.view.zxid(), body);
        Ok(())
    }

    #[inline]
    fn reply(&mut self, body: impl Encode) -> Result<(), ReadError> {
        self.outbox.reply(self.xid, self.view.zxid(), body);
        Ok(())
    }
}
