//! Who calls a command, and whether they may take a snapshot, restore one or shed clients.

use std::net::IpAddr;

use anyhow::Context;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use jute::Permissions;
use tokio::task::spawn_blocking;

use super::invocation::{Invocation, Privilege};
use super::response::CommandError;
use crate::admin::Admin;
use crate::auth::tls::Chain;
use crate::config::RequestRules;
use crate::tree::{self, Acl, Credentials, Records, path};

/// As in Java, only the scheme that the `Authorization` header names gives an id.
pub fn authenticate(
    admin: &Admin,
    caller: IpAddr,
    request: &Request,
) -> Result<Credentials, CommandError> {
    let rules = &admin.config.rules;
    let unknown = |message| CommandError::new(StatusCode::UNAUTHORIZED, message);
    let header = request.headers().get(AUTHORIZATION);
    let header = header.ok_or(unknown("Auth info is missing for the command"))?;
    let mut words = header.as_bytes().splitn(2, |byte| *byte == b' ');
    let scheme = String::from_utf8_lossy(words.next().unwrap_or_default());
    let mut credentials = match &*scheme {
        "ip" => Credentials::of_peer(caller),
        _ => Credentials::default(),
    };
    // `x509` ids are those of clients, so the peers' trust store cannot vouch for one.
    let clients = admin.security.client_tls.as_ref();
    let is_client = |chain: &&Chain| clients.is_some_and(|it| it.trusts(chain));
    let chain = request.extensions().get().filter(|_| scheme == "x509");
    if let Some(subject) = chain.filter(is_client).and_then(Chain::subject) {
        let certified = credentials.certify(rules, subject);
        certified.map_err(|_| unknown("Not authenticated"))?;
    }
    let authenticated = credentials.authenticate(rules, &scheme, words.next());
    authenticated.map_err(|_| unknown("Not authenticated"))?;
    Ok(credentials)
}

/// The ids of a client at the caller's address. Java ignores the `Authorization` of a listing,
/// so a header that fails only adds no id.
pub fn as_client(admin: &Admin, caller: IpAddr, request: &Request) -> Credentials {
    let proven = authenticate(admin, caller, request).unwrap_or_default();
    Credentials::new(
        [
            Credentials::of_peer(caller).identities(),
            proven.identities(),
        ]
        .concat(),
    )
}

/// Refuses from memory, before a command stores the tree to check the other nodes.
pub async fn check_root(call: &Invocation) -> Result<(), CommandError> {
    let (rules, credentials) = (&call.server.admin.config.rules, &call.credentials);
    if !credentials.could_be_client(rules) {
        let message = "Not authorized: enforce.auth.* or ssl.clientAuth asks for another scheme";
        return Err(CommandError::forbidden(message));
    }
    let tree = call.tree.clone();
    let root = spawn_blocking(move || tree.query(|view| Ok(view.node(path::ROOT)?.cloned()))).await;
    let root = root??.context("the root is missing")?;
    check_root_acl(call, root.acl())
}

/// Reads each distinct ACL of a stored tree once, and so blocks. `records` must not change meanwhile.
pub fn check_tree(call: &Invocation, records: &dyn Records) -> Result<(), CommandError> {
    if passes_every_acl(call) {
        return Ok(());
    }
    check_root_acl(call, &tree::root_acl(records)?)?;
    let (rules, credentials) = (&call.server.admin.config.rules, &call.credentials);
    let suffices = |acl: &Acl| match call.privilege {
        Privilege::Snapshot => {
            let has = |permission| credentials.check_acl(rules, acl, permission).is_ok();
            has(Permissions::READ) && (!acl.holds_password_hash() || has(Permissions::ADMIN))
        }
        _ => may_do_all(credentials, rules, acl),
    };
    if tree::all_acls(records, suffices)? {
        return Ok(());
    }
    // The message names no node, because the caller may be unable to list it.
    let message = match call.privilege {
        Privilege::Snapshot => {
            "Not authorized: a snapshot takes the super user, or READ on every node and ADMIN on \
             every node with a digest ACL"
        }
        _ => "Not authorized: a restore takes the super user, or all permissions on every node",
    };
    Err(CommandError::forbidden(message))
}

fn check_root_acl(call: &Invocation, acl: &Acl) -> Result<(), CommandError> {
    let rules = &call.server.admin.config.rules;
    let forbidden = |message| Err(CommandError::forbidden(message));
    if !may_do_all(&call.credentials, rules, acl) {
        return forbidden("Not authorized");
    }
    // What destroys data or cuts clients off needs more than an ACL that is open to all.
    let is_open = may_do_all(&Credentials::default(), rules, acl);
    if call.privilege != Privilege::Snapshot && is_open && !passes_every_acl(call) {
        return forbidden("Not authorized: while / is open to all, only the super user may");
    }
    Ok(())
}

pub fn passes_every_acl(call: &Invocation) -> bool {
    call.credentials.is_super() || call.server.admin.config.rules.skip_acl
}

fn may_do_all(credentials: &Credentials, rules: &RequestRules, acl: &Acl) -> bool {
    let mut each = (0..Permissions::ALL.0.count_ones()).map(|bit| Permissions(1 << bit));
    each.all(|permission| credentials.check_acl(rules, acl, permission).is_ok())
}
