//! What ClickHouse Keeper adds to ZooKeeper's client protocol.

use bytes::BufMut;

use crate::{Decode, Encode, Parsed, Trailing, invalid};

numbers! {
    /// The data of `/keeper/feature_flags`. Flag 0 is the highest bit.
    pub struct KeeperFlags(u16) {
        FILTERED_LIST = 0x8000,
        MULTI_READ = 0x4000,
        CHECK_NOT_EXISTS = 0x2000,
        CREATE_IF_NOT_EXISTS = 0x1000,
        REMOVE_RECURSIVE = 0x0800,
        MULTI_WATCHES = 0x0400,
        CHECK_STAT = 0x0200,
        PERSISTENT_WATCHES = 0x0100,
        CREATE_WITH_STATS = 0x0080,
        TRY_REMOVE = 0x0040,
        LIST_WITH_STAT_AND_DATA = 0x0020,
        GET_CHILDREN_RECURSIVE = 0x0010,
        CREATE_TTL = 0x0008,
        CREATE_CONTAINER = 0x0004,
        MAX_REQUEST_SIZE = 0x0002,
    }
}

impl KeeperFlags {
    /// Each flag, as the word `ftfl` spells it.
    pub const NAMES: [(Self, &str); 15] = [
        (Self::FILTERED_LIST, "filtered_list"),
        (Self::MULTI_READ, "multi_read"),
        (Self::CHECK_NOT_EXISTS, "check_not_exists"),
        (Self::CREATE_IF_NOT_EXISTS, "create_if_not_exists"),
        (Self::REMOVE_RECURSIVE, "remove_recursive"),
        (Self::MULTI_WATCHES, "multi_watches"),
        (Self::CHECK_STAT, "check_stat"),
        (Self::PERSISTENT_WATCHES, "persistent_watches"),
        (Self::CREATE_WITH_STATS, "create_with_stats"),
        (Self::TRY_REMOVE, "try_remove"),
        (Self::LIST_WITH_STAT_AND_DATA, "list_with_stat_and_data"),
        (Self::GET_CHILDREN_RECURSIVE, "get_children_recursive"),
        (Self::CREATE_TTL, "create_ttl"),
        (Self::CREATE_CONTAINER, "create_container"),
        (Self::MAX_REQUEST_SIZE, "max_request_size"),
    ];

    pub const fn union(flags: &[Self]) -> Self {
        match flags {
            [] => Self(0),
            [first, rest @ ..] => Self(first.0 | Self::union(rest).0),
        }
    }

    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 == flag.0
    }
}

/// Which children a listing gives. TTL nodes and containers count as persistent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListFilter {
    All,
    Persistent,
    Ephemeral,
}

impl<'a> Decode<'a> for ListFilter {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        match nom::number::streaming::u8(input)? {
            (rest, 0) => Ok((rest, Self::All)),
            (rest, 1) => Ok((rest, Self::Persistent)),
            (rest, 2) => Ok((rest, Self::Ephemeral)),
            _ => invalid(input),
        }
    }
}

impl Encode for ListFilter {
    fn encode(&self, out: &mut impl BufMut) {
        out.put_u8(*self as u8);
    }
}

/// How a connection's messages are framed after its handshake. ZooKeeper's clients ask for neither.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WireOptions {
    /// Whether the xid in each header has 64 bits.
    pub wide_xids: bool,
    pub compression: bool,
}

impl WireOptions {
    const COMPRESSION_VERSION: i32 = 10;
    /// A byte follows this version, and says whether the connection is compressed too.
    const WIDE_XIDS_VERSION: i32 = 11;
    /// Each request would be followed by a trace context.
    pub const TRACING_VERSION: i32 = 12;

    /// The `protocolVersion` that asks for these options, and that grants them.
    pub fn protocol_version(self) -> i32 {
        match (self.wide_xids, self.compression) {
            (true, _) => Self::WIDE_XIDS_VERSION,
            (false, true) => Self::COMPRESSION_VERSION,
            (false, false) => 0,
        }
    }

    /// Call it on a connection's first bytes. ClickHouse claims 45 bytes for its handshake, even
    /// if it sends one more after the version.
    pub fn correct_handshake_length(input: &mut [u8]) {
        if Decode::decode(input) == Ok((45, Self::WIDE_XIDS_VERSION)) {
            46.encode(&mut &mut *input);
        }
    }
}

impl<'a> Decode<'a> for WireOptions {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, version) = i32::parse(input)?;
        let (rest, compression) = match version {
            0 => (rest, false),
            Self::COMPRESSION_VERSION => (rest, true),
            Self::WIDE_XIDS_VERSION => bool::parse(rest)?,
            _ => return invalid(input),
        };
        let options = Self {
            wide_xids: version == Self::WIDE_XIDS_VERSION,
            compression,
        };
        Ok((rest, options))
    }
}

impl Encode for WireOptions {
    fn encode(&self, out: &mut impl BufMut) {
        let compression = Trailing(self.wide_xids.then_some(self.compression));
        (self.protocol_version(), compression).encode(out);
    }
}
