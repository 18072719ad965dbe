//! Who may run a guarded command: whoever has every permission on `/`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use jute::Permissions;
use tokio::task::spawn_blocking;

use super::{Call, Refusal};
use crate::auth::tls::Chain;
use crate::config::CommandsConfig;
use crate::tree::{Credentials, path};

pub fn caller(settings: &CommandsConfig, peer: SocketAddr, headers: &HeaderMap) -> IpAddr {
    let forwarded = headers.get("x-forwarded-for");
    let Some(forwarded) = forwarded.filter(|_| settings.trust_forwarded_for) else {
        return peer.ip().to_canonical();
    };
    let first = forwarded.to_str().ok().and_then(|it| it.split(',').next());
    // A header that names nobody must not pass for the proxy itself.
    let address = first.and_then(|text| text.trim().parse().ok());
    address.unwrap_or(Ipv4Addr::UNSPECIFIED.into())
}

/// What destroys data needs more than an ACL that is open to all.
pub async fn authorize(
    call: &Call,
    headers: &HeaderMap,
    chain: &Chain,
    destroys: bool,
) -> Result<(), Refusal> {
    let rules = &call.server.admin.config.rules;
    let unknown = |message| Refusal::new(StatusCode::UNAUTHORIZED, message);
    let header = headers.get(AUTHORIZATION);
    let header = header.ok_or(unknown("Auth info is missing for the command"))?;
    let mut words = header.as_bytes().splitn(2, |byte| *byte == b' ');
    let scheme = String::from_utf8_lossy(words.next().unwrap_or_default());
    let mut credentials = match &*scheme {
        "ip" => Credentials::of_peer(call.caller),
        _ => Credentials::default(),
    };
    // `x509` ids are those of clients, so the peers' trust store cannot vouch for one.
    let clients = call.server.admin.security.client_tls.as_ref();
    let is_client = clients.is_some_and(|it| it.trusts(chain).unwrap_or(false));
    if let Some(subject) = chain.subject().filter(|_| is_client && scheme == "x509") {
        credentials
            .certify(rules, subject)
            .map_err(|_| unknown("Not authenticated"))?;
    }
    let authenticated = credentials.authenticate(rules, &scheme, words.next());
    authenticated.map_err(|_| unknown("Not authenticated"))?;

    let tree = call.tree.clone();
    let root = spawn_blocking(move || tree.look(|view| Ok(view.node(path::ROOT)?.cloned()))).await;
    let root = root.map_err(Refusal::failure)?.map_err(Refusal::failure)?;
    let root = root.ok_or_else(|| Refusal::failure("the root is missing"))?;
    let may_do_all = |credentials: &Credentials| {
        let mut each = (0..Permissions::ALL.0.count_ones()).map(|bit| Permissions(1 << bit));
        each.all(|permission| credentials.check(rules, root.acl(), permission).is_ok())
    };
    let forbidden = |message| Err(Refusal::new(StatusCode::FORBIDDEN, message));
    if !credentials.is_admitted(rules) && !credentials.is_super() {
        return forbidden("Not authorized: enforce.auth.* asks for another scheme");
    }
    if !may_do_all(&credentials) {
        return forbidden("Not authorized");
    }
    if destroys && !credentials.is_super() && !rules.skip_acl && may_do_all(&Credentials::default())
    {
        return forbidden("Not authorized: while / is open to all, only the super user may");
    }
    Ok(())
}
