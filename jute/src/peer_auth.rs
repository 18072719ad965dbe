//! The packets of SASL between servers. They have no length in front.

use crate::Buffer;

pub const AUTH_MAGIC: i64 = 0x5f24_3501_3501_edcc;

numbers! {
    pub struct AuthStatus(i32) {
        IN_PROGRESS = 0,
        SUCCESS = 1,
        ERROR = -1,
    }
}

records! {
    pub struct AuthPacket<'a> {
        magic: i64,
        status: AuthStatus,
        token: Buffer<'a>,
    }
}
