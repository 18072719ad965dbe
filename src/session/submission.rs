//! A write on its way from its connection to the leader, and its decoded form.

use std::sync::Arc;

use bytes::Bytes;
use jute::{Decode, Encode, Malformed, OpCode, RequestHeader, SessionId, Write, Zxid};

use crate::tree::Credentials;

type Decoded<'a> = Result<Write<'a>, Malformed>;

self_cell::self_cell! {
    /// A multi's bytes, and the operations that borrow from them, so that both can change threads.
    pub struct DecodedMulti {
        owner: Bytes,
        #[covariant]
        dependent: Decoded,
    }
}

impl DecodedMulti {
    pub(super) fn decode(bytes: Bytes) -> Self {
        Self::new(bytes, |bytes| decode(OpCode::MULTI, bytes))
    }
}

/// The path with which most requests begin. For any other request this is meaningless.
#[inline]
pub fn leading_path(body: &[u8]) -> Option<&str> {
    str::from_utf8(<&[u8]>::decode(body).ok()?).ok()
}

pub(super) fn decode(opcode: OpCode, bytes: &[u8]) -> Decoded<'_> {
    match opcode {
        // Older followers forward a lone check, which no server can read as a transaction.
        OpCode::CHECK => Err(Malformed::Invalid),
        _ => Write::decode(opcode, bytes),
    }
}

/// A write or a barrier, on its way from its connection to the leader.
///
/// A multi goes decoded. A single operation goes as its bytes, which the connection has checked:
/// its few fields are read again sooner than a decoded form comes from another core's cache.
pub struct Submission {
    pub session: SessionId,
    pub header: RequestHeader,
    pub body: Bytes,
    pub multi: Option<DecodedMulti>,
    pub credentials: Arc<Credentials>,
    /// As in [`jute::Forwarded`]. The writer thread sets it.
    pub applied: Zxid,
    /// Whether a client of this server asks for what only some leaders take.
    pub has_keeper_write: bool,
}

impl Submission {
    /// Adds the paths that the request names, and keeps a multi decoded for [`Self::take_write`].
    pub fn list_paths<'a>(&'a mut self, paths: &mut Vec<&'a str>) {
        if self.header.opcode != OpCode::MULTI {
            return paths.extend(leading_path(&self.body));
        }
        let multi = (self.multi).get_or_insert_with(|| DecodedMulti::decode(self.body.clone()));
        let operations = multi.borrow_dependent().iter().flat_map(Write::operations);
        paths.extend(operations.filter_map(|it| it.path().map(|path| &**path)));
    }

    /// Decodes the body afresh.
    pub fn decode(&self) -> Decoded<'_> {
        decode(self.header.opcode, &self.body)
    }

    pub fn take_write<T>(&mut self, consume: impl FnOnce(&Self, Decoded) -> T) -> T {
        match self.multi.take() {
            Some(mut multi) => multi.with_dependent_mut(|_, write| {
                consume(self, std::mem::replace(write, Err(Malformed::Invalid)))
            }),
            None => consume(self, self.decode()),
        }
    }

    /// A copy that shares the bytes.
    pub fn undecoded(&self) -> Self {
        Self {
            body: self.body.clone(),
            multi: None,
            credentials: self.credentials.clone(),
            ..*self
        }
    }

    /// Notes on a global session's requests how far their member has applied, so that the leader can
    /// drop those that have missed a resumption. The requests before an upgrade are a local session's.
    pub fn note_applied(requests: &mut [Self], applied: Zxid) {
        let is_global = |it: &&mut Self| it.header.opcode != OpCode::CREATE_SESSION;
        let global = requests.iter_mut().rev().take_while(is_global);
        global.for_each(|it| it.applied = applied);
    }

    pub fn creates_ephemeral(&self) -> bool {
        self.decode().is_ok_and(|it| it.creates_ephemeral())
    }

    /// A request that the server makes itself for a session. As in Java, its xid is 0.
    pub fn internal(session: SessionId, opcode: OpCode, body: impl Encode) -> Self {
        Self {
            session,
            header: RequestHeader { xid: 0, opcode },
            body: body.to_bytes().into(),
            multi: None,
            credentials: Arc::default(),
            applied: Zxid::NONE,
            has_keeper_write: false,
        }
    }
}
