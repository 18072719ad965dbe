//! Turns a write into its transaction, as Java's `PrepRequestProcessor` does. `validate` has the
//! checks. A refused write becomes a transaction too.

use bytes::BytesMut;
use jute::{
    CreateMode, Encode, ErrorCode, Malformed, RestoreTerms, Txn, TxnBody, TxnDigest, TxnHeader,
    TxnPart, Write,
};

use super::apply::failed_multi;
use super::removal::Removals;
use super::validate::{PrepareError, Validator, no_change};
use super::{Edit, Effect, Failure, Outcome, Requester, Staged, TreeWriter, logged_usage};
use crate::tree::{Credentials, StorageError, path};

impl TreeWriter {
    /// Stages a `createSession` for a session that is open, which only gives it a new timeout.
    pub fn renew_session(
        &mut self,
        header: TxnHeader,
        timeout_ms: i32,
        out: &mut BytesMut,
    ) -> Result<Staged, StorageError> {
        Edit::new(self, header).into_txn(TxnBody::CreateSession(timeout_ms), out)
    }

    /// Stages the write's transaction, and appends its bytes to `out`. An error leaves both as they were.
    pub fn prepare(
        &mut self,
        header: TxnHeader,
        requester: &Requester,
        write: Result<Write, Malformed>,
        out: &mut BytesMut,
    ) -> Result<Staged, StorageError> {
        let max_bytes = self.rules.max_txn_bytes;
        let mut validator = Validator {
            edit: Edit::new(self, header),
            requester,
            expansion_budget: max_bytes,
        };
        let prepared = match write {
            // What servers ask for themselves has no cxid, and comes by no connection.
            Ok(write @ (Write::CreateSession(_) | Write::CloseSession(()))) if header.cxid == 0 => {
                validator.run(write)
            }
            // No other error may go to a connection that its session has left: the new connection
            // would take that for the outcome of its own request with the same cxid.
            _ if requester.session == Err(ErrorCode::SESSION_MOVED) => {
                Err(ErrorCode::SESSION_MOVED.into())
            }
            Ok(write) => validator.run(write),
            Err(_) => Err(ErrorCode::MARSHALLING_ERROR.into()),
        };
        let (mut edit, start) = (validator.edit, out.len());
        let refusal = match prepared {
            Ok((body, outcome)) => {
                edit.encode(body, out);
                if out.len() - start <= max_bytes {
                    return Ok(edit.finish(outcome, out.len() - start));
                }
                // We never log what a peer could not read.
                out.truncate(start);
                ErrorCode::MARSHALLING_ERROR
            }
            Err(PrepareError::Refused(code)) => code,
            Err(PrepareError::Storage(error)) => return Err(error),
        };
        edit.undo();
        edit.encode(TxnBody::Error(refusal), out);
        Ok(edit.finish(Outcome::Single(Effect::Failed(refusal)), out.len() - start))
    }

    /// Whether [`Self::prepare`] would find that these credentials allow a `reconfig`.
    pub fn may_reconfigure(&mut self, credentials: &Credentials) -> Result<bool, StorageError> {
        let requester = Requester {
            credentials,
            session: Ok(()),
            membership: Ok(&[]),
        };
        let mut validator = Validator {
            edit: Edit::outside_txn(self),
            requester: &requester,
            expansion_budget: 0,
        };
        match validator.reconfig() {
            Err(PrepareError::Storage(error)) => Err(error),
            other => Ok(other.is_ok()),
        }
    }
}

impl Edit<'_> {
    /// Stages a transaction that the leader makes unasked, and appends its bytes to `out`.
    pub fn into_txn(mut self, body: TxnBody, out: &mut BytesMut) -> Result<Staged, StorageError> {
        let (outcome, start) = (self.apply_whole(&body)?, out.len());
        self.encode(body, out);
        Ok(self.finish(outcome, out.len() - start))
    }

    /// Appends the transaction of an edit that has applied `body`.
    fn encode(&self, body: TxnBody, out: &mut BytesMut) {
        let mut buffers = Vec::new();
        let mut body = body;
        if self.writer.logs_usage && !self.new_usages.is_empty() {
            logged_usage::append(&mut body, &self.new_usages, &mut buffers);
        }
        let has_digest = self.writer.rules.txn_digests && !matches!(body, TxnBody::Error(_));
        let digest = has_digest.then_some(TxnDigest {
            version: TxnDigest::VERSION,
            tree: self.writer.summary.digest,
        });
        Txn {
            header: self.header,
            body,
            digest,
        }
        .encode(out);
    }
}

impl<'a> Validator<'_, 'a> {
    fn run(&mut self, write: Write<'a>) -> Result<(TxnBody<'a>, Outcome), PrepareError> {
        let body = match write {
            Write::Multi(operations) => return self.multi(operations.0, &[]),
            Write::Restore(mut it) if it.writes.len() == 1 => {
                self.validate_with(it.writes.remove(0), it.terms[0])?
            }
            Write::Restore(it) => return self.multi(it.writes, &it.terms),
            // A lone check is no transaction, and a lone removal is several.
            write if write.opcode().is_keepers() => return self.multi(vec![write], &[]),
            write => self.validate(write)?,
        };
        let effect = self.edit.apply(&body)?;
        Ok((body, Outcome::Single(effect)))
    }

    /// Only a restore has `terms`.
    fn multi(
        &mut self,
        operations: Vec<Write<'a>>,
        terms: &[RestoreTerms],
    ) -> Result<(TxnBody<'a>, Outcome), PrepareError> {
        if operations.iter().any(spoils_multi) {
            return Err(ErrorCode::MARSHALLING_ERROR.into());
        }
        let count = operations.len();
        self.edit.reserve(count);
        let (mut parts, mut effects) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let is_removal = |it: &Write| matches!(it, Write::RemoveRecursive(_));
        let has_removal = operations.iter().any(is_removal);
        let mut removals = Removals::new(self.edit.writer.rules.max_txn_bytes);
        for (index, operation) in operations.into_iter().enumerate() {
            let first_part = parts.len();
            let add = |body| parts.push(TxnPart(body));
            let validated = match (operation, terms.get(index)) {
                (operation, Some(terms)) => self.validate_with(operation, *terms).map(add),
                (Write::RemoveRecursive(request), _) => (self
                    .validate_removal(request, &mut removals))
                .map(|bodies| bodies.into_iter().for_each(add)),
                (operation, _) => self.validate(as_in_multi(operation)).map(add),
            };
            match validated {
                Err(PrepareError::Refused(code)) if code != ErrorCode::MARSHALLING_ERROR => {
                    self.edit.undo();
                    return Ok(refused_multi(parts, (index, code), count));
                }
                other => other?,
            }
            for TxnPart(body) in &parts[first_part..] {
                let effect = effects.push_mut(self.edit.apply(body)?);
                if let (Effect::Created(path, _), true) = (effect, has_removal) {
                    removals.created.insert(path.clone());
                }
            }
        }
        Ok((TxnBody::Multi(parts), Outcome::Multi(effects)))
    }
}

/// A multi that has failed has one part for each of its `count` operations. As in Java, those before
/// the failure stay as they were, unless a removal has made more of them.
fn refused_multi(
    mut parts: Vec<TxnPart>,
    (index, code): Failure,
    count: usize,
) -> (TxnBody, Outcome) {
    let error = |code| TxnPart(TxnBody::Error(code));
    if parts.len() > index {
        parts = vec![TxnPart(no_change(path::ROOT.into())); index];
    }
    parts.push(error(code));
    parts.resize(count, error(ErrorCode::RUNTIME_INCONSISTENCY));
    let effects = failed_multi(&parts).expect("a part is an error");
    (TxnBody::Multi(parts), Outcome::Multi(effects))
}

/// Some faults that get an error of their own elsewhere spoil a whole multi (Java's
/// `MultiOperationRecord`).
fn spoils_multi(write: &Write) -> bool {
    let has_wrong_mode = match write {
        Write::Create(create) | Write::Create2(create) | Write::CreateContainer(create) => {
            !create.mode.is_known() || create.mode.has_ttl()
        }
        _ => false,
    };
    has_wrong_mode || write.path().is_none()
}

/// Within a multi the mode of a create overrides its opcode.
#[inline]
fn as_in_multi(write: Write) -> Write {
    let write = match write {
        Write::CreateTtl(request) if !request.create.mode.has_ttl() => {
            Write::Create(request.create)
        }
        other => other,
    };
    match write {
        Write::Create(create) | Write::Create2(create) if create.mode == CreateMode::CONTAINER => {
            Write::CreateContainer(create)
        }
        other => other,
    }
}
