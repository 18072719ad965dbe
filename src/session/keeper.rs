//! How ClickHouse finds out that this server has ClickHouse Keeper's extensions: it reads nodes below
//! `/keeper`. Those are in no tree, and a real `/keeper` hides them.

use itertools::Itertools;
use jute::{ErrorCode, KeeperFlags, OpCode};

use crate::config::Membership;

pub const ROOT: &str = "/keeper";
pub const API_VERSION: &str = "2";

/// What a member serves by itself, under any leader.
const OWN_FLAGS: KeeperFlags = KeeperFlags::union(&[
    KeeperFlags::FILTERED_LIST,
    KeeperFlags::MULTI_READ,
    KeeperFlags::MULTI_WATCHES,
    KeeperFlags::PERSISTENT_WATCHES,
    KeeperFlags::CREATE_WITH_STATS,
    KeeperFlags::LIST_WITH_STAT_AND_DATA,
    KeeperFlags::GET_CHILDREN_RECURSIVE,
    KeeperFlags::MAX_REQUEST_SIZE,
]);

const ALL_FLAGS: KeeperFlags = KeeperFlags::union(&[
    OWN_FLAGS,
    KeeperFlags::CHECK_NOT_EXISTS,
    KeeperFlags::CREATE_IF_NOT_EXISTS,
    KeeperFlags::REMOVE_RECURSIVE,
    KeeperFlags::CHECK_STAT,
    KeeperFlags::TRY_REMOVE,
]);

pub fn flags(has_keeper_writes: bool) -> KeeperFlags {
    if has_keeper_writes {
        ALL_FLAGS
    } else {
        OWN_FLAGS
    }
}

/// Whose replies a connection expects, where ZooKeeper's and Keeper's differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    ZooKeeper,
    /// The connection has read the flags.
    Keeper,
}

impl Dialect {
    /// Whether this is a check that may come outside a multi. ZooKeeper's own never does.
    pub fn takes_alone(self, opcode: OpCode) -> bool {
        opcode.is_check() && (opcode.is_keepers() || self == Self::Keeper)
    }

    /// The error for a write. ClickHouse gives up its session at a `MarshallingError`, which a
    /// transaction that is too long gets.
    pub fn write_error(self, error: ErrorCode) -> ErrorCode {
        match (self, error) {
            (Self::Keeper, ErrorCode::MARSHALLING_ERROR) => ErrorCode::BAD_ARGUMENTS,
            _ => error,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VirtualNode {
    FeatureFlags,
    ApiVersion,
    MaxRequestSize,
    Config,
}

impl VirtualNode {
    #[inline]
    pub fn at(path: &str, dialect: Dialect) -> Option<Self> {
        match path.strip_prefix(ROOT)? {
            "/feature_flags" => Some(Self::FeatureFlags),
            "/api_version" => Some(Self::ApiVersion),
            "/max_request_size" => Some(Self::MaxRequestSize),
            // Any other program may be about to create a node with so usual a name.
            "/config" if dialect == Dialect::Keeper => Some(Self::Config),
            _ => None,
        }
    }

    /// Whether a client learns from this node which extensions it may use.
    pub fn has_flags(self) -> bool {
        matches!(self, Self::FeatureFlags | Self::ApiVersion)
    }
}

/// The data of `/zookeeper/config` in the form of `/keeper/config`. A standalone server has none.
pub fn config_text(config: &[u8]) -> String {
    let members = Membership::parse(&String::from_utf8_lossy(config)).map(|it| it.members);
    let mut lines = members.iter().flatten().map(|(id, member)| {
        let role = if member.observer {
            "learner"
        } else {
            "participant"
        };
        format!("server.{id}={};{role};1", member.peers[0].quorum_endpoint())
    });
    lines.join("\n")
}
