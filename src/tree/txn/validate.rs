//! Where a write is validated against the tree: its session, path, ACL, version and quota. These
//! are the checks of Java's `PrepRequestProcessor.pRequest2Txn`, in its order, so that a write with
//! two faults gets the same error.

use jute::{
    ANY_VERSION, AclEntry, CheckTxn, CloseSessionTxn, CreateContainerTxn, CreateMode,
    CreateRequest, CreateTtlTxn, CreateTxn, ErrorCode, NewNode, OpCode, Permissions, RestoreTerms,
    SetAclRequest, SetAclTxn, SetDataRequest, SetDataTxn, Text, TxnBody, VersionedPath, Write,
    Zxid,
};

use super::apply::config_change;
use super::{Edit, quota};
use crate::tree::{Credentials, Lifetime, Node, StorageError, path, run_check};

/// What stands in for the TTL of a create that has none.
const NO_TTL: i64 = -1;

pub struct Requester<'a> {
    pub credentials: &'a Credentials,
    /// Whether the session may write, which matters only after some other checks.
    pub session: Result<(), ErrorCode>,
    /// For a `reconfig`: the text of the membership that it leads to, or the leader's refusal.
    pub membership: Result<&'a [u8], ErrorCode>,
}

/// Why a write gets no transaction of its own kind.
pub enum PrepareError {
    Refused(ErrorCode),
    Storage(StorageError),
}

impl From<ErrorCode> for PrepareError {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

impl From<StorageError> for PrepareError {
    fn from(error: StorageError) -> Self {
        Self::Storage(error)
    }
}

type Validated<'a> = Result<TxnBody<'a>, PrepareError>;

pub struct Validator<'w, 'r> {
    pub edit: Edit<'w>,
    pub requester: &'r Requester<'r>,
    /// How many bytes `auth` entries may still expand to.
    pub expansion_budget: usize,
}

impl<'a> Validator<'_, 'a> {
    /// Validates one operation, and gives the body of its transaction. Nothing is changed yet.
    pub fn validate(&mut self, write: Write<'a>) -> Validated<'a> {
        let opcode = write.opcode();
        match write {
            Write::Create(request) | Write::Create2(request) | Write::CreateContainer(request) => {
                self.validate_create(opcode, request, NO_TTL)
            }
            Write::CreateTtl(request) => {
                self.validate_create(opcode, request.create, request.ttl_ms)
            }
            Write::Delete(request) => self.validate_delete(request),
            Write::SetData(request) => self.validate_set_data(request),
            Write::SetAcl(request) => self.validate_set_acl(request),
            Write::Check(_) | Write::CheckNotExists(_) | Write::CheckStat(_) => self.check(&write),
            Write::CreateIfNotExists(request) => self.validate_create_if_absent(request),
            Write::TryRemove(request) => self.validate_try_remove(request),
            Write::Reconfig(_) => self.reconfig(),
            Write::CreateSession(timeout_ms) => Ok(TxnBody::CreateSession(timeout_ms)),
            Write::CloseSession(()) => self.close_session(),
            Write::Multi(_) | Write::Restore(_) | Write::RemoveRecursive(_) => {
                Err(ErrorCode::MARSHALLING_ERROR.into())
            }
        }
    }

    fn validate_create(
        &mut self,
        opcode: OpCode,
        request: CreateRequest<'a>,
        ttl_ms: i64,
    ) -> Validated<'a> {
        let (data, mode) = (request.data, request.mode);
        let rules = &self.edit.writer.rules;
        require(mode.is_known(), ErrorCode::BAD_ARGUMENTS)?;
        require(rules.ttl_nodes || !mode.has_ttl(), ErrorCode::UNIMPLEMENTED)?;
        let ttl_fits = match opcode {
            OpCode::CREATE_TTL => mode.has_ttl() && (1..=Lifetime::MAX_TTL_MS).contains(&ttl_ms),
            _ => !mode.has_ttl(),
        };
        require(ttl_fits, ErrorCode::BAD_ARGUMENTS)?;
        self.requester.session?;

        let mut path = request.path.ok_or(ErrorCode::MARSHALLING_ERROR)?;
        let parent_path = claimed_parent(&path)?;
        let acl = self.validate_acl(request.acl)?;
        let parent = self.check_acl(parent_path, Permissions::CREATE)?;
        let (cversion, parent_is_ephemeral) = (parent.stat.cversion, parent.session().is_some());
        if mode.is_sequential() {
            path = format!("{path}{cversion:010}").into();
        }
        require(path::is_valid(&path), ErrorCode::BAD_ARGUMENTS)?;
        require(self.edit.node(&path)?.is_none(), ErrorCode::NODE_EXISTS)?;
        require(!parent_is_ephemeral, ErrorCode::NO_CHILDREN_FOR_EPHEMERALS)?;
        require(quota::may_hold(&path, data), ErrorCode::BAD_ARGUMENTS)?;
        self.check_quota(&path, 1, length(data))?;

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

    fn validate_create_if_absent(&mut self, request: CreateRequest<'a>) -> Validated<'a> {
        require(!request.mode.is_sequential(), ErrorCode::BAD_ARGUMENTS)?;
        let path = self.validate_path(request.path.clone())?;
        self.check_acl(claimed_parent(&path)?, Permissions::CREATE)?;
        let opcode = match request.mode {
            _ if self.edit.node(&path)?.is_some() => return Ok(no_change(path)),
            CreateMode::CONTAINER => OpCode::CREATE_CONTAINER,
            _ => OpCode::CREATE,
        };
        self.validate_create(opcode, request, NO_TTL)
    }

    fn validate_try_remove(&mut self, request: VersionedPath<'a>) -> Validated<'a> {
        let path = self.validate_path(request.path.clone())?;
        match self.validate_delete(request) {
            Err(PrepareError::Refused(
                ErrorCode::NO_NODE | ErrorCode::BAD_VERSION | ErrorCode::NOT_EMPTY,
            )) => Ok(no_change(path)),
            other => other,
        }
    }

    fn validate_delete(&mut self, request: VersionedPath<'a>) -> Validated<'a> {
        self.requester.session?;
        let path = request.path.ok_or(ErrorCode::MARSHALLING_ERROR)?;
        require(!path::is_reserved(&path), ErrorCode::BAD_ARGUMENTS)?;
        self.check_acl(claimed_parent(&path)?, Permissions::DELETE)?;
        let node = self.edit.node(&path)?.ok_or(ErrorCode::NO_NODE)?;
        next_version(node.stat.version, request.version)?;
        require(node.children == 0, ErrorCode::NOT_EMPTY)?;
        Ok(TxnBody::Delete(path))
    }

    fn validate_set_data(&mut self, request: SetDataRequest<'a>) -> Validated<'a> {
        let (path, data) = (self.validate_path(request.path)?, request.data);
        let stat = self.check_acl(&path, Permissions::WRITE)?.stat();
        require(quota::may_hold(&path, data), ErrorCode::BAD_ARGUMENTS)?;
        self.check_quota(&path, 0, length(data) - i64::from(stat.data_length))?;
        let version = next_version(stat.version, request.version)?;
        Ok(TxnBody::SetData(SetDataTxn {
            path,
            data,
            version,
        }))
    }

    fn validate_set_acl(&mut self, request: SetAclRequest<'a>) -> Validated<'a> {
        let path = self.validate_path(request.path)?;
        let acl = self.validate_acl(request.acl)?;
        let node = self.check_acl(&path, Permissions::ADMIN)?;
        let aversion = next_version(node.stat.aversion, request.version)?;
        Ok(TxnBody::SetAcl(SetAclTxn {
            path,
            acl,
            aversion,
        }))
    }

    fn check(&mut self, check: &Write<'a>) -> Validated<'a> {
        let path = self.validate_path(check.path().cloned())?;
        let stat = match self.check_acl(&path, Permissions::READ) {
            Err(PrepareError::Refused(ErrorCode::NO_NODE)) => None,
            found => Some(found?.stat()),
        };
        run_check(check, stat)?;
        let Some(stat) = stat else {
            return Ok(no_change(path));
        };
        let version = next_version(stat.version, ANY_VERSION)?;
        Ok(TxnBody::Check(CheckTxn { path, version }))
    }

    /// Like [`Self::validate`], for one of a restore's writes.
    pub fn validate_with(&mut self, write: Write<'a>, terms: RestoreTerms) -> Validated<'a> {
        require(self.requester.credentials.is_super(), ErrorCode::NO_AUTH)?;
        let path = write
            .path()
            .filter(|_| write.as_create().is_none())
            .cloned();
        let mut body = self.validate(write)?;
        if let Some(path) = path {
            let node = self.edit.node(&path)?.ok_or(ErrorCode::NO_NODE)?;
            let changes_acl = matches!(&body, TxnBody::SetAcl(it) if it.acl != node.acl.entries());
            let is_expected = [Zxid::NONE, node.stat.czxid].contains(&terms.czxid);
            require(
                is_expected && !(terms.keeps_acl && changes_acl),
                ErrorCode::BAD_VERSION,
            )?;
            next_version(node.stat.version, terms.version)?;
            next_version(node.stat.aversion, terms.aversion)?;
            next_version(node.stat.cversion, terms.cversion)?;
        }
        let counter = match &mut body {
            TxnBody::Create(txn) => &mut txn.parent_cversion,
            TxnBody::CreateContainer(txn) => &mut txn.parent_cversion,
            TxnBody::CreateTtl(txn) => &mut txn.parent_cversion,
            TxnBody::SetData(txn) => &mut txn.version,
            TxnBody::SetAcl(txn) => &mut txn.aversion,
            _ => return Ok(body),
        };
        // In a transaction, -1 is no count.
        let floor = terms.floor.min(u32::MAX - 1);
        *counter = counter.cast_unsigned().max(floor).cast_signed();
        Ok(body)
    }

    pub fn reconfig(&mut self) -> Validated<'a> {
        let rules = &self.edit.writer.rules;
        require(rules.reconfig, ErrorCode::RECONFIG_DISABLED)?;
        self.requester.session?;
        let text = self.requester.membership?;
        self.check_acl(path::CONFIG, Permissions::WRITE)?;
        Ok(TxnBody::Reconfig(config_change(text)))
    }

    fn close_session(&mut self) -> Validated<'static> {
        if !self.edit.writer.rules.close_session_lists {
            return Ok(TxnBody::CloseSession(CloseSessionTxn { paths: None }));
        }
        // Every server also deletes what is not listed, so any number of ephemerals can go.
        let (mut bytes, max_bytes) = (0, self.edit.writer.rules.max_txn_bytes / 2);
        let owned = self.edit.ephemerals()?;
        let listed = self
            .edit
            .ephemerals
            .insert(owned)
            .iter()
            .take_while(|path| {
                bytes += size_of::<i32>() + path.len();
                bytes <= max_bytes
            });
        let paths = Some(listed.map(|path| path.to_string().into()).collect());
        Ok(TxnBody::CloseSession(CloseSessionTxn { paths }))
    }

    /// The first two checks of a write to an existing node.
    pub fn validate_path(&self, path: Option<Text<'a>>) -> Result<Text<'a>, ErrorCode> {
        self.requester.session?;
        path.filter(|path| path::is_valid(path))
            .ok_or(ErrorCode::BAD_ARGUMENTS)
    }

    fn validate_acl(
        &mut self,
        acl: Option<Vec<AclEntry<'a>>>,
    ) -> Result<Vec<AclEntry<'a>>, ErrorCode> {
        let (credentials, rules) = (self.requester.credentials, &self.edit.writer.rules);
        credentials.fixup_acl(rules, acl, &mut self.expansion_budget)
    }

    fn check_quota(&mut self, path: &str, nodes: i64, bytes: i64) -> Result<(), PrepareError> {
        let fits = self.edit.fits_quota(path, nodes, bytes)?;
        Ok(require(fits, ErrorCode::QUOTA_EXCEEDED)?)
    }

    /// Gives the node, if it exists and its ACL grants the permission.
    pub fn check_acl(&mut self, path: &str, wanted: Permissions) -> Result<&Node, PrepareError> {
        let slot = self.edit.slot(path)?;
        let writer = &*self.edit.writer;
        let node = writer.overlay.at(slot).node.as_ref();
        let (node, credentials) = (node.ok_or(ErrorCode::NO_NODE)?, self.requester.credentials);
        credentials.check_acl(&writer.rules, &node.acl, wanted)?;
        Ok(node)
    }
}

/// Stands for one of Keeper's operations that has nothing to do. No server acts on a logged check.
pub fn no_change(path: Text) -> TxnBody {
    let version = ANY_VERSION;
    TxnBody::Check(CheckTxn { path, version })
}

/// The parent of a path that has not been validated yet.
pub fn claimed_parent(path: &str) -> Result<&str, ErrorCode> {
    let (parent, _) = path
        .rsplit_once('/')
        .filter(|_| !path.contains('\0'))
        .ok_or(ErrorCode::BAD_ARGUMENTS)?;
    Ok(path::resolve(parent))
}

/// As in ZooKeeper 3.10, a version that wraps skips -1, with which no write could be conditional.
/// The transaction carries the result, so a member of any release comes to the same.
fn next_version(current: i32, expected: i32) -> Result<i32, ErrorCode> {
    let is_expected = expected == ANY_VERSION || expected == current;
    require(is_expected, ErrorCode::BAD_VERSION)?;
    Ok(match current.wrapping_add(1) {
        ANY_VERSION => 0,
        next => next,
    })
}

pub fn require(condition: bool, otherwise: ErrorCode) -> Result<(), ErrorCode> {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn length(data: jute::Buffer) -> i64 {
    data.map_or(0, |data| data.len() as i64)
}
