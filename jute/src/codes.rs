//! The protocol's named numbers.

numbers! {
    /// The type of a request or of a transaction.
    pub struct OpCode(i32) {
        CREATE = 1,
        DELETE = 2,
        EXISTS = 3,
        GET_DATA = 4,
        SET_DATA = 5,
        GET_ACL = 6,
        SET_ACL = 7,
        GET_CHILDREN = 8,
        SYNC = 9,
        PING = 11,
        GET_CHILDREN2 = 12,
        CHECK = 13,
        MULTI = 14,
        CREATE2 = 15,
        RECONFIG = 16,
        CHECK_WATCHES = 17,
        REMOVE_WATCHES = 18,
        CREATE_CONTAINER = 19,
        DELETE_CONTAINER = 20,
        CREATE_TTL = 21,
        MULTI_READ = 22,
        AUTH = 100,
        SET_WATCHES = 101,
        SASL = 102,
        GET_EPHEMERALS = 103,
        GET_ALL_CHILDREN_NUMBER = 104,
        SET_WATCHES2 = 105,
        ADD_WATCH = 106,
        WHO_AM_I = 107,
        FILTERED_LIST = 500,
        CHECK_NOT_EXISTS = 501,
        CREATE_IF_NOT_EXISTS = 502,
        REMOVE_RECURSIVE = 503,
        CHECK_STAT = 504,
        TRY_REMOVE = 505,
        /// Keeper's `FilteredListWithStatsAndData`.
        LIST_WITH_DATA = 506,
        LIST_RECURSIVE = 507,
        /// Our own, "IK" in ASCII: an operator's command and its answer, each a buffer of JSON.
        COMMAND = 0x494b,
        /// Our own, from a member to its leader.
        RESTORE = 0x494c,
        CREATE_SESSION = -10,
        CLOSE_SESSION = -11,
        ERROR = -1,
    }

    /// The codes that a server sends.
    pub struct ErrorCode(i32) {
        OK = 0,
        RUNTIME_INCONSISTENCY = -2,
        MARSHALLING_ERROR = -5,
        UNIMPLEMENTED = -6,
        BAD_ARGUMENTS = -8,
        UNKNOWN_SESSION = -12,
        NEW_CONFIG_NO_QUORUM = -13,
        RECONFIG_IN_PROGRESS = -14,
        NO_NODE = -101,
        NO_AUTH = -102,
        BAD_VERSION = -103,
        NO_CHILDREN_FOR_EPHEMERALS = -108,
        NODE_EXISTS = -110,
        NOT_EMPTY = -111,
        SESSION_EXPIRED = -112,
        INVALID_ACL = -114,
        AUTH_FAILED = -115,
        SESSION_MOVED = -118,
        NOT_READ_ONLY = -119,
        EPHEMERAL_ON_LOCAL_SESSION = -120,
        NO_WATCHER = -121,
        RECONFIG_DISABLED = -123,
        AUTH_REQUIRED = -124,
        QUOTA_EXCEEDED = -125,
        THROTTLED_OP = -127,
    }

    pub struct EventType(i32) {
        CREATED = 1,
        DELETED = 2,
        DATA_CHANGED = 3,
        CHILDREN_CHANGED = 4,
    }

    /// A set of rights in an ACL.
    pub struct Permissions(i32) {
        NONE = 0,
        READ = 1,
        WRITE = 2,
        CREATE = 4,
        DELETE = 8,
        ADMIN = 16,
        ALL = 31,
    }

    /// The `flags` of a create: an enumeration, in spite of the name.
    pub struct CreateMode(i32) {
        PERSISTENT = 0,
        EPHEMERAL = 1,
        PERSISTENT_SEQUENTIAL = 2,
        EPHEMERAL_SEQUENTIAL = 3,
        CONTAINER = 4,
        TTL = 5,
        TTL_SEQUENTIAL = 6,
    }
}

impl OpCode {
    /// Whether ClickHouse Keeper has added the request.
    pub fn is_keepers(self) -> bool {
        (Self::FILTERED_LIST..=Self::LIST_RECURSIVE).contains(&self)
    }

    pub fn is_check(self) -> bool {
        matches!(
            self,
            Self::CHECK | Self::CHECK_NOT_EXISTS | Self::CHECK_STAT
        )
    }
}

impl std::ops::BitOr for Permissions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl std::ops::BitOrAssign for Permissions {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl Permissions {
    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// As zkCli writes them.
    pub fn letters(self) -> String {
        let rights = [
            Self::CREATE,
            Self::DELETE,
            Self::READ,
            Self::WRITE,
            Self::ADMIN,
        ];
        let held = "cdrwa"
            .chars()
            .zip(rights)
            .filter(|(_, right)| self.intersects(*right));
        held.map(|(letter, _)| letter).collect()
    }
}

impl CreateMode {
    pub fn is_known(self) -> bool {
        (Self::PERSISTENT..=Self::TTL_SEQUENTIAL).contains(&self)
    }

    pub fn is_ephemeral(self) -> bool {
        matches!(self, Self::EPHEMERAL | Self::EPHEMERAL_SEQUENTIAL)
    }

    pub fn is_sequential(self) -> bool {
        matches!(
            self,
            Self::PERSISTENT_SEQUENTIAL | Self::EPHEMERAL_SEQUENTIAL | Self::TTL_SEQUENTIAL
        )
    }

    pub fn has_ttl(self) -> bool {
        matches!(self, Self::TTL | Self::TTL_SEQUENTIAL)
    }
}
