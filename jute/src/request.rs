//! What clients send.
//!
//! A path is nullable in the writes only: Java gives such a write a zxid and an error of its own,
//! while any other request with a null path counts as malformed.

use bytes::BufMut;

use crate::{
    AclEntry, Buffer, CreateMode, Decode, Encode, ListFilter, Multi, MultiHeader, OpCode, Parsed,
    RestoreRequest, SessionId, Stat, Text, Trailing, WireOptions, Zxid, invalid,
};

/// As an expected version, matches every version.
pub const ANY_VERSION: i32 = -1;

records! {
    /// The first message on a connection. It has no header.
    pub struct ConnectRequest<'a> {
        /// ZooKeeper's `protocolVersion`, which its own clients leave at 0.
        options: WireOptions,
        last_zxid_seen: Zxid,
        timeout_ms: i32,
        session: SessionId,
        password: Buffer<'a>,
        /// The Go client leaves this out, and then expects none in the response.
        read_only: Trailing<bool>,
    }

    #[derive(Copy)]
    pub struct RequestHeader {
        xid: i32,
        opcode: OpCode,
    }

    pub struct CreateRequest<'a> {
        path: Option<Text<'a>>,
        data: Buffer<'a>,
        acl: Option<Vec<AclEntry<'a>>>,
        mode: CreateMode,
    }

    pub struct CreateTtlRequest<'a> {
        create: CreateRequest<'a>,
        ttl_ms: i64,
    }

    pub struct VersionedPath<'a> {
        path: Option<Text<'a>>,
        version: i32,
    }

    pub struct SetDataRequest<'a> {
        path: Option<Text<'a>>,
        data: Buffer<'a>,
        version: i32,
    }

    pub struct SetAclRequest<'a> {
        path: Option<Text<'a>>,
        acl: Option<Vec<AclEntry<'a>>>,
        version: i32,
    }

    pub struct ReconfigRequest<'a> {
        joining: Option<Text<'a>>,
        leaving: Option<Text<'a>>,
        new_members: Option<Text<'a>>,
        config_version: i64,
    }

    pub struct ReadRequest<'a> {
        path: Text<'a>,
        watch: bool,
    }

    /// Names watches by path and kind. Adding and removing number the kinds differently.
    pub struct WatchRequest<'a> {
        path: Text<'a>,
        kind: i32,
    }

    pub struct SetWatchesRequest<'a> {
        relative_zxid: Zxid,
        data: Vec<Text<'a>>,
        exist: Vec<Text<'a>>,
        child: Vec<Text<'a>>,
    }

    pub struct SetWatches2Request<'a> {
        one_shot: SetWatchesRequest<'a>,
        persistent: Vec<Text<'a>>,
        recursive: Vec<Text<'a>>,
    }

    pub struct AuthRequest<'a> {
        unused_type: i32,
        scheme: Option<Text<'a>>,
        credential: Buffer<'a>,
    }
}

// ClickHouse Keeper's requests.
records! {
    pub struct FilteredListRequest<'a> {
        parent: ReadRequest<'a>,
        filter: ListFilter,
    }

    pub struct ListWithDataRequest<'a> {
        list: FilteredListRequest<'a>,
        with_stats: bool,
        with_data: bool,
    }

    pub struct ListRecursiveRequest<'a> {
        path: Text<'a>,
        /// The list is cut at this many descendants.
        limit: u32,
    }

    pub struct RemoveRecursiveRequest<'a> {
        path: Option<Text<'a>>,
        /// The most nodes to delete, counting the subtree's root.
        limit: u32,
    }

    pub struct CheckStatRequest<'a> {
        node: VersionedPath<'a>,
        /// A field of -1 matches anything. The box keeps every other write short.
        stat: Box<Stat>,
    }
}

impl CheckStatRequest<'_> {
    pub fn matches(&self, actual: &Stat) -> bool {
        let fields = |it: &Stat| {
            let counts = [it.version, it.cversion, it.aversion];
            let sizes = [it.data_length, it.num_children];
            let zxids = [it.czxid, it.mzxid, it.pzxid].map(|zxid| zxid.0);
            let narrow = counts.into_iter().chain(sizes).map(i64::from);
            narrow
                .chain(zxids)
                .chain([it.ctime, it.mtime, it.ephemeral_owner])
        };
        let mut pairs = fields(&self.stat).zip(fields(actual));
        pairs.all(|(expected, actual)| expected == ANY_VERSION.into() || expected == actual)
    }
}

by_opcode! {
    /// A request that becomes a transaction.
    pub enum Write<'a> {
        CREATE => Create(CreateRequest<'a>),
        CREATE2 => Create2(CreateRequest<'a>),
        CREATE_CONTAINER => CreateContainer(CreateRequest<'a>),
        CREATE_TTL => CreateTtl(CreateTtlRequest<'a>),
        DELETE => Delete(VersionedPath<'a>),
        SET_DATA => SetData(SetDataRequest<'a>),
        SET_ACL => SetAcl(SetAclRequest<'a>),
        CHECK => Check(VersionedPath<'a>),
        MULTI => Multi(Multi<Write<'a>>),
        RECONFIG => Reconfig(ReconfigRequest<'a>),
        CHECK_NOT_EXISTS => CheckNotExists(VersionedPath<'a>),
        CREATE_IF_NOT_EXISTS => CreateIfNotExists(CreateRequest<'a>),
        REMOVE_RECURSIVE => RemoveRecursive(RemoveRecursiveRequest<'a>),
        CHECK_STAT => CheckStat(CheckStatRequest<'a>),
        TRY_REMOVE => TryRemove(VersionedPath<'a>),
        /// Only a server sends this.
        RESTORE => Restore(RestoreRequest<'a>),
        /// Only a server sends this, with the timeout in milliseconds.
        CREATE_SESSION => CreateSession(i32),
        CLOSE_SESSION => CloseSession(()),
    }
}

by_opcode! {
    /// A request that the server answers from its own copy of the tree.
    pub enum Read<'a> {
        EXISTS => Exists(ReadRequest<'a>),
        GET_DATA => GetData(ReadRequest<'a>),
        GET_ACL => GetAcl(Text<'a>),
        GET_CHILDREN => GetChildren(ReadRequest<'a>),
        GET_CHILDREN2 => GetChildren2(ReadRequest<'a>),
        GET_ALL_CHILDREN_NUMBER => GetAllChildrenNumber(Text<'a>),
        GET_EPHEMERALS => GetEphemerals(Option<Text<'a>>),
        MULTI_READ => MultiRead(Multi<Read<'a>>),
        SYNC => Sync(Option<Text<'a>>),
        PING => Ping(()),
        WHO_AM_I => WhoAmI(()),
        ADD_WATCH => AddWatch(WatchRequest<'a>),
        CHECK_WATCHES => CheckWatches(WatchRequest<'a>),
        REMOVE_WATCHES => RemoveWatches(WatchRequest<'a>),
        SET_WATCHES => SetWatches(SetWatchesRequest<'a>),
        SET_WATCHES2 => SetWatches2(SetWatches2Request<'a>),
        FILTERED_LIST => FilteredList(FilteredListRequest<'a>),
        LIST_WITH_DATA => ListWithData(ListWithDataRequest<'a>),
        LIST_RECURSIVE => ListRecursive(ListRecursiveRequest<'a>),
    }
}

/// Room for this many operations saves most multis from growing their list.
const USUAL_OPERATIONS: usize = 16;

/// Gives the list of a `multi` or a `multiRead` its codec, with the operations that it may hold.
macro_rules! multi_of {
    ($operation:ident: $($allowed:ident)|*) => {
        impl<'a> Decode<'a> for Multi<$operation<'a>> {
            fn parse(mut input: &'a [u8]) -> Parsed<'a, Self> {
                let mut operations = Vec::with_capacity((input.len() / 32).min(USUAL_OPERATIONS));
                loop {
                    let (rest, header) = MultiHeader::parse(input)?;
                    if header.done {
                        return Ok((rest, Self(operations)));
                    }
                    if !matches!(header.opcode, $(OpCode::$allowed)|*) {
                        return invalid(input);
                    }
                    let (rest, operation) = $operation::parse(header.opcode, rest)?;
                    operations.push(operation);
                    input = rest;
                }
            }
        }

        impl Encode for Multi<$operation<'_>> {
            fn encode(&self, out: &mut impl BufMut) {
                for operation in &self.0 {
                    let opcode = operation.opcode();
                    MultiHeader { opcode, done: false, ..MultiHeader::END }.encode(out);
                    operation.encode(out);
                }
                MultiHeader::END.encode(out);
            }
        }
    };
}

multi_of!(Write: CREATE | CREATE2 | CREATE_CONTAINER | CREATE_TTL | DELETE | SET_DATA | CHECK
    | CHECK_NOT_EXISTS | CREATE_IF_NOT_EXISTS | REMOVE_RECURSIVE | CHECK_STAT | TRY_REMOVE);
multi_of!(Read: GET_DATA | GET_CHILDREN
    | EXISTS | GET_CHILDREN2 | FILTERED_LIST | LIST_WITH_DATA | LIST_RECURSIVE);

impl<'a> Read<'a> {
    /// The node of a read that a `multiRead` may hold, and whether the read watches it.
    pub fn target(&self) -> Option<(&Text<'a>, bool)> {
        let request = match self {
            Self::Exists(it) | Self::GetData(it) => it,
            Self::GetChildren(it) | Self::GetChildren2(it) => it,
            Self::FilteredList(it) => &it.parent,
            Self::ListWithData(it) => &it.list.parent,
            Self::ListRecursive(it) => return Some((&it.path, false)),
            _ => return None,
        };
        Some((&request.path, request.watch))
    }
}

impl OpCode {
    /// A check outside a multi is answered as a read is.
    pub fn is_write(self) -> bool {
        Write::has_opcode(self) && !self.is_check()
    }
}

impl<'a> Write<'a> {
    /// The operations of a multi, or else the write itself.
    pub fn operations(&self) -> &[Self] {
        match self {
            Self::Multi(operations) => &operations.0,
            Self::Restore(request) => &request.writes,
            single => std::slice::from_ref(single),
        }
    }

    pub fn as_create(&self) -> Option<&CreateRequest<'a>> {
        match self {
            Self::Create(create)
            | Self::Create2(create)
            | Self::CreateContainer(create)
            | Self::CreateIfNotExists(create) => Some(create),
            Self::CreateTtl(request) => Some(&request.create),
            _ => None,
        }
    }

    /// `None` if the path is null, or if the write has none.
    pub fn path(&self) -> Option<&Text<'a>> {
        match self {
            Self::Delete(request) | Self::Check(request) => request.path.as_ref(),
            Self::TryRemove(request) | Self::CheckNotExists(request) => request.path.as_ref(),
            Self::CheckStat(request) => request.node.path.as_ref(),
            Self::RemoveRecursive(request) => request.path.as_ref(),
            Self::SetData(request) => request.path.as_ref(),
            Self::SetAcl(request) => request.path.as_ref(),
            other => other.as_create()?.path.as_ref(),
        }
    }

    /// Whether any operation is one that only ClickHouse Keeper has.
    pub fn has_keeper_operation(&self) -> bool {
        self.operations().iter().any(|it| it.opcode().is_keepers())
    }

    pub fn creates_ephemeral(&self) -> bool {
        let mut creates = self.operations().iter().filter_map(Self::as_create);
        creates.any(|create| create.mode.is_ephemeral())
    }
}
