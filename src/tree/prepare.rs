//! Turns a write into its transaction, with Java's checks in Java's order
//! (`PrepRequestProcessor`). A refused write becomes a transaction too.

use bytes::BytesMut;
use jute::{
    ANY_VERSION, CheckTxn, CloseSessionTxn, CreateContainerTxn, CreateMode, CreateRequest,
    CreateTtlTxn, CreateTxn, Encode, ErrorCode, Malformed, NewNode, OpCode, Permissions,
    SetAclRequest, SetAclTxn, SetDataRequest, SetDataTxn, Text, Txn, TxnBody, TxnDigest, TxnHeader,
    TxnPart, VersionedPath, Write,
};

use super::apply::{config_change, failed_multi};
use super::edit::Edit;
use super::node::Lifetime;
use super::{Credentials, Effect, Node, Outcome, Staged, StorageError, TreeWriter, path, quota};

/// What stands in for the TTL of a create that has none.
const NO_TTL: i64 = -1;

pub struct Requester<'a> {
    pub credentials: &'a Credentials,
    /// Whether the session may write, which matters only after some other checks.
    pub session: Result<(), ErrorCode>,
    /// For a `reconfig`: the text of the membership that it leads to, or the leader's refusal.
    pub membership: Result<&'a [u8], ErrorCode>,
}

pub(super) enum Failure {
    Refused(ErrorCode),
    Storage(StorageError),
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

impl From<StorageError> for Failure {
    fn from(error: StorageError) -> Self {
        Self::Storage(error)
    }
}

type Checked<'a> = Result<TxnBody<'a>, Failure>;

impl TreeWriter {
    /// Stages the write's transaction, and appends its bytes to `out`.
    pub fn prepare(
        &mut self,
        header: TxnHeader,
        requester: &Requester,
        write: Result<Write, Malformed>,
        out: &mut BytesMut,
    ) -> Result<Staged, StorageError> {
        let max_bytes = self.rules.max_txn_bytes;
        let mut preparation = Preparation {
            edit: Edit::new(self, header),
            requester,
            expansion_budget: max_bytes,
        };
        let prepared = write
            .map_err(|_| ErrorCode::MARSHALLING_ERROR.into())
            .and_then(|write| preparation.run(write));
        let (mut edit, start) = (preparation.edit, out.len());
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
            Err(Failure::Refused(code)) => code,
            Err(Failure::Storage(error)) => return Err(error),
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
        let mut preparation = Preparation {
            edit: Edit::outside_txn(self),
            requester: &requester,
            expansion_budget: 0,
        };
        match preparation.reconfig() {
            Err(Failure::Storage(error)) => Err(error),
            other => Ok(other.is_ok()),
        }
    }
}

impl Edit<'_> {
    /// Appends the transaction of an edit that has applied `body`.
    pub fn encode(&self, body: TxnBody, out: &mut BytesMut) {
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

struct Preparation<'w, 'r> {
    edit: Edit<'w>,
    requester: &'r Requester<'r>,
    /// How many bytes `auth` entries may still expand to.
    expansion_budget: usize,
}

impl<'a> Preparation<'_, 'a> {
    fn run(&mut self, write: Write<'a>) -> Result<(TxnBody<'a>, Outcome), Failure> {
        if let Write::Multi(operations) = write {
            return self.multi(operations.0);
        }
        let body = self.check(write)?;
        let effect = self.edit.apply(&body)?;
        Ok((body, Outcome::Single(effect)))
    }

    fn multi(&mut self, operations: Vec<Write<'a>>) -> Result<(TxnBody<'a>, Outcome), Failure> {
        let operations = operations
            .into_iter()
            .map(as_in_multi)
            .collect::<Option<Vec<_>>>();
        let operations = operations.ok_or(ErrorCode::MARSHALLING_ERROR)?;
        let count = operations.len();
        self.edit.expect(count);
        let (mut parts, mut effects) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for operation in operations {
            match self.check(operation) {
                Ok(body) => {
                    effects.push(self.edit.apply(&body)?);
                    parts.push(TxnPart(body));
                }
                Err(Failure::Refused(code)) if code != ErrorCode::MARSHALLING_ERROR => {
                    self.edit.undo();
                    parts.push(TxnPart(TxnBody::Error(code)));
                    parts.resize(
                        count,
                        TxnPart(TxnBody::Error(ErrorCode::RUNTIME_INCONSISTENCY)),
                    );
                    break;
                }
                Err(failure) => return Err(failure),
            }
        }
        let effects = failed_multi(&parts).unwrap_or(effects);
        Ok((TxnBody::Multi(parts), Outcome::Multi(effects)))
    }

    fn check(&mut self, write: Write<'a>) -> Checked<'a> {
        let opcode = write.opcode();
        match write {
            Write::Create(request) | Write::Create2(request) | Write::CreateContainer(request) => {
                self.create(opcode, request, NO_TTL)
            }
            Write::CreateTtl(request) => self.create(opcode, request.create, request.ttl_ms),
            Write::Delete(request) => self.delete(request),
            Write::SetData(request) => self.set_data(request),
            Write::SetAcl(request) => self.set_acl(request),
            Write::Check(request) => self.check_version(request),
            Write::Reconfig(_) => self.reconfig(),
            Write::CreateSession(timeout_ms) => Ok(TxnBody::CreateSession(timeout_ms)),
            Write::CloseSession(()) => self.close_session(),
            Write::Multi(_) => Err(ErrorCode::MARSHALLING_ERROR.into()),
        }
    }

    fn create(&mut self, opcode: OpCode, request: CreateRequest<'a>, ttl_ms: i64) -> Checked<'a> {
        let CreateRequest {
            path,
            data,
            acl,
            mode,
        } = request;
        let rules = &self.edit.writer.rules;
        require(mode.is_known(), ErrorCode::BAD_ARGUMENTS)?;
        require(rules.ttl_nodes || !mode.has_ttl(), ErrorCode::UNIMPLEMENTED)?;
        let ttl_fits = match opcode {
            OpCode::CREATE_TTL => mode.has_ttl() && (1..=Lifetime::MAX_TTL_MS).contains(&ttl_ms),
            _ => !mode.has_ttl(),
        };
        require(ttl_fits, ErrorCode::BAD_ARGUMENTS)?;
        self.requester.session?;

        let mut path = path.ok_or(ErrorCode::MARSHALLING_ERROR)?;
        let parent_path = claimed_parent(&path)?;
        let acl = self
            .requester
            .credentials
            .settle_acl(rules, acl, &mut self.expansion_budget)?;
        let parent = self.permitted(parent_path, Permissions::CREATE)?;
        let (cversion, parent_is_ephemeral) = (parent.stat.cversion, parent.session().is_some());
        if mode.is_sequential() {
            path = format!("{path}{cversion:010}").into();
        }
        require(path::is_valid(&path), ErrorCode::BAD_ARGUMENTS)?;
        require(self.edit.node(&path)?.is_none(), ErrorCode::NODE_EXISTS)?;
        require(!parent_is_ephemeral, ErrorCode::NO_CHILDREN_FOR_EPHEMERALS)?;
        require(quota::may_hold(&path, data), ErrorCode::BAD_ARGUMENTS)?;
        self.edit.check_quota(&path, 1, length(data))?;

        // Outside a multi it is the opcode, and not the mode, that makes a container.
        let (node, parent_cversion) = (NewNode { path, data, acl }, cversion.wrapping_add(1));
        let ephemeral = mode.is_ephemeral();
        Ok(match opcode {
            OpCode::CREATE => TxnBody::Create(CreateTxn {
                node,
                ephemeral,
                parent_cversion,
            }),
            OpCode::CREATE2 => TxnBody::Create2(CreateTxn {
                node,
                ephemeral,
                parent_cversion,
            }),
            OpCode::CREATE_TTL => TxnBody::CreateTtl(CreateTtlTxn {
                node,
                parent_cversion,
                ttl_ms,
            }),
            _ => TxnBody::CreateContainer(CreateContainerTxn {
                node,
                parent_cversion,
            }),
        })
    }

    fn delete(&mut self, request: VersionedPath<'a>) -> Checked<'a> {
        self.requester.session?;
        let path = request.path.ok_or(ErrorCode::MARSHALLING_ERROR)?;
        require(!path::is_reserved(&path), ErrorCode::BAD_ARGUMENTS)?;
        self.permitted(claimed_parent(&path)?, Permissions::DELETE)?;
        let node = self.edit.node(&path)?.ok_or(ErrorCode::NO_NODE)?;
        next_version(node.stat.version, request.version)?;
        require(node.children == 0, ErrorCode::NOT_EMPTY)?;
        Ok(TxnBody::Delete(path))
    }

    fn set_data(&mut self, request: SetDataRequest<'a>) -> Checked<'a> {
        let path = self.valid_path(request.path)?;
        let stat = self.permitted(&path, Permissions::WRITE)?.stat();
        require(
            quota::may_hold(&path, request.data),
            ErrorCode::BAD_ARGUMENTS,
        )?;
        self.edit
            .check_quota(&path, 0, length(request.data) - i64::from(stat.data_length))?;
        let version = next_version(stat.version, request.version)?;
        Ok(TxnBody::SetData(SetDataTxn {
            path,
            data: request.data,
            version,
        }))
    }

    fn set_acl(&mut self, request: SetAclRequest<'a>) -> Checked<'a> {
        let path = self.valid_path(request.path)?;
        let acl = self.requester.credentials.settle_acl(
            &self.edit.writer.rules,
            request.acl,
            &mut self.expansion_budget,
        )?;
        let aversion = next_version(
            self.permitted(&path, Permissions::ADMIN)?.stat.aversion,
            request.version,
        )?;
        Ok(TxnBody::SetAcl(SetAclTxn {
            path,
            acl,
            aversion,
        }))
    }

    fn check_version(&mut self, request: VersionedPath<'a>) -> Checked<'a> {
        let path = self.valid_path(request.path)?;
        let version = next_version(
            self.permitted(&path, Permissions::READ)?.stat.version,
            request.version,
        )?;
        Ok(TxnBody::Check(CheckTxn { path, version }))
    }

    fn reconfig(&mut self) -> Checked<'a> {
        require(
            self.edit.writer.rules.reconfig,
            ErrorCode::RECONFIG_DISABLED,
        )?;
        self.requester.session?;
        let text = self.requester.membership?;
        self.permitted(path::CONFIG, Permissions::WRITE)?;
        Ok(TxnBody::Reconfig(config_change(text)))
    }

    fn close_session(&mut self) -> Checked<'static> {
        // A connection that the session has left may not end it. An expiry has no cxid.
        if self.requester.session == Err(ErrorCode::SESSION_MOVED) && self.edit.header.cxid != 0 {
            return Err(ErrorCode::SESSION_MOVED.into());
        }
        if !self.edit.writer.rules.close_session_lists {
            return Ok(TxnBody::CloseSession(CloseSessionTxn { paths: None }));
        }
        // Every server also deletes what is not listed, so any number of ephemerals can go.
        let (mut bytes, max_bytes) = (0, self.edit.writer.rules.max_txn_bytes / 2);
        let listed = self.edit.ephemerals()?.into_iter().take_while(|path| {
            bytes += size_of::<i32>() + path.len();
            bytes <= max_bytes
        });
        let paths = Some(listed.map(|path| path.into_string().into()).collect());
        Ok(TxnBody::CloseSession(CloseSessionTxn { paths }))
    }

    /// The first two checks of a write to an existing node.
    fn valid_path(&self, path: Option<Text<'a>>) -> Result<Text<'a>, ErrorCode> {
        self.requester.session?;
        path.filter(|path| path::is_valid(path))
            .ok_or(ErrorCode::BAD_ARGUMENTS)
    }

    fn permitted(&mut self, path: &str, wanted: Permissions) -> Result<&Node, Failure> {
        let slot = self.edit.slot(path)?;
        let writer = &*self.edit.writer;
        let node = writer
            .overlay
            .at(slot)
            .node
            .as_ref()
            .ok_or(ErrorCode::NO_NODE)?;
        self.requester
            .credentials
            .check(&writer.rules, &node.acl, wanted)?;
        Ok(node)
    }
}

/// Within a multi the mode of a create overrides its opcode, and some faults that get an error
/// of their own elsewhere spoil the whole request (Java's `MultiOperationRecord`).
fn as_in_multi(mut write: Write) -> Option<Write> {
    if let Write::Create(create) | Write::Create2(create) | Write::CreateContainer(create) = &write
    {
        (create.mode.is_known() && !create.mode.has_ttl()).then_some(())?;
    }
    write = match write {
        Write::CreateTtl(request) if !request.create.mode.has_ttl() => {
            Write::Create(request.create)
        }
        other => other,
    };
    write = match write {
        Write::Create(create) | Write::Create2(create) if create.mode == CreateMode::CONTAINER => {
            Write::CreateContainer(create)
        }
        other => other,
    };
    let path = match &write {
        Write::Create(create) | Write::Create2(create) | Write::CreateContainer(create) => {
            &create.path
        }
        Write::CreateTtl(request) => &request.create.path,
        Write::Delete(request) | Write::Check(request) => &request.path,
        Write::SetData(request) => &request.path,
        _ => &None,
    };
    path.is_some().then_some(write)
}

/// The parent of a path that has not been validated yet.
fn claimed_parent(path: &str) -> Result<&str, ErrorCode> {
    let (parent, _) = path
        .rsplit_once('/')
        .filter(|_| !path.contains('\0'))
        .ok_or(ErrorCode::BAD_ARGUMENTS)?;
    Ok(path::resolve(parent))
}

/// As in ZooKeeper 3.10, a version that wraps skips -1, with which no write could be conditional.
/// The transaction carries the result, so a member of any release comes to the same.
fn next_version(current: i32, expected: i32) -> Result<i32, ErrorCode> {
    require(
        expected == ANY_VERSION || expected == current,
        ErrorCode::BAD_VERSION,
    )?;
    Ok(match current.wrapping_add(1) {
        ANY_VERSION => 0,
        next => next,
    })
}

fn require(condition: bool, otherwise: ErrorCode) -> Result<(), ErrorCode> {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn length(data: jute::Buffer) -> i64 {
    data.map_or(0, |data| data.len() as i64)
}
