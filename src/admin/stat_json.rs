//! A node's stat as JSON, for `inspect`, the shell and the status page.

use jute::{SessionId, Stat};
use serde_json::Value;

/// Zxids and sessions are text, since they are too long for most readers' numbers.
pub fn stat_fields(stat: &Stat) -> [(&'static str, Value); 11] {
    let owner = SessionId(stat.ephemeral_owner);
    [
        ("data_length", stat.data_length.into()),
        ("num_children", stat.num_children.into()),
        ("czxid", stat.czxid.to_string().into()),
        ("mzxid", stat.mzxid.to_string().into()),
        ("pzxid", stat.pzxid.to_string().into()),
        ("ctime", stat.ctime.into()),
        ("mtime", stat.mtime.into()),
        ("version", stat.version.into()),
        ("cversion", stat.cversion.into()),
        ("aversion", stat.aversion.into()),
        ("ephemeral_owner", owner.to_string().into()),
    ]
}

pub fn stat_json(stat: &Stat) -> Value {
    Value::from_iter(stat_fields(stat))
}
