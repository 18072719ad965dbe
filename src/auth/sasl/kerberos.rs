//! Kerberos, through the system's GSSAPI library (RFC 4752), for authentication alone.

use anyhow::{Context, ensure};
use libgssapi::context::{ClientCtx, CtxFlags, SecurityContext, ServerCtx};
use libgssapi::credential::{Cred, CredUsage};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_KRB5_PRINCIPAL, OidSet};

use super::exchange::{Mechanism, SaslIdentity, SaslStep};

/// Offers or chooses no security layer, and so no buffer for one.
const NO_LAYER: [u8; 4] = [1, 0, 0, 0];
/// Tickets with many groups are long, but no longer than this.
const MAX_TOKEN_BYTES: usize = 64 << 10;

pub fn local_realm() -> anyhow::Result<String> {
    let completed = spell(&name("anyone")?)?;
    Ok(completed.rsplit('@').next().unwrap_or_default().into())
}

pub fn require_key(principal: Option<&str>) -> anyhow::Result<()> {
    credentials(principal, CredUsage::Accept).map(drop)
}

pub fn acceptor(principal: Option<String>) -> Box<dyn Mechanism> {
    Box::new(Acceptor {
        principal,
        context: None,
        has_offered: false,
    })
}

/// A `service` without a realm is in our own principal's.
pub fn initiator(principal: Option<String>, service: String) -> Box<dyn Mechanism> {
    Box::new(Initiator {
        principal,
        service,
        context: None,
    })
}

struct Acceptor {
    principal: Option<String>,
    context: Option<ServerCtx>,
    has_offered: bool,
}

impl Mechanism for Acceptor {
    fn step(&mut self, token: &[u8]) -> anyhow::Result<SaslStep> {
        ensure!(token.len() <= MAX_TOKEN_BYTES, "its token is too long");
        let context = match &mut self.context {
            Some(context) => context,
            none => {
                let own = credentials(self.principal.as_deref(), CredUsage::Accept)?;
                none.insert(ServerCtx::new(Some(own)))
            }
        };
        if self.has_offered {
            let choice = context.unwrap(token)?;
            ensure!(
                choice.len() >= 4 && choice[0] == NO_LAYER[0],
                "it wants a security layer"
            );
            let acts_for = String::from_utf8_lossy(&choice[4..]).into_owned();
            let identity = SaslIdentity {
                name: spell(&context.source_name()?)?,
                acts_for: Some(acts_for).filter(|it| !it.is_empty()),
            };
            return Ok(SaslStep::Done(None, identity));
        }
        if !context.is_complete() {
            ensure!(!token.is_empty(), "its first token is not Kerberos's");
            if let Some(reply) = context.step(token, None)? {
                return Ok(SaslStep::Send(reply.to_vec()));
            }
            ensure!(context.is_complete(), "its token is incomplete");
        }
        self.has_offered = true;
        Ok(SaslStep::Send(context.wrap(false, &NO_LAYER)?.to_vec()))
    }
}

struct Initiator {
    principal: Option<String>,
    service: String,
    context: Option<ClientCtx>,
}

impl Mechanism for Initiator {
    fn step(&mut self, token: &[u8]) -> anyhow::Result<SaslStep> {
        let (context, token) = match &mut self.context {
            Some(context) => (context, Some(token)),
            none => {
                let own = credentials(self.principal.as_deref(), CredUsage::Initiate)?;
                let own_name = spell(&own.name()?)?;
                let service = match own_name.rfind('@') {
                    Some(at) if !self.service.contains('@') => {
                        self.service.clone() + &own_name[at..]
                    }
                    _ => self.service.clone(),
                };
                let flags = CtxFlags::GSS_C_MUTUAL_FLAG | CtxFlags::GSS_C_INTEG_FLAG;
                let context =
                    ClientCtx::new(Some(own), name(&service)?, flags, Some(GSS_MECH_KRB5));
                (none.insert(context), None)
            }
        };
        if !context.is_complete() {
            let reply = context.step(token, None)?;
            return Ok(SaslStep::Send(
                reply.map(|it| it.to_vec()).unwrap_or_default(),
            ));
        }
        let offer = context.unwrap(token.unwrap_or_default())?;
        ensure!(
            offer.first().is_some_and(|it| it & NO_LAYER[0] != 0),
            "it wants a security layer"
        );
        let choice = [&NO_LAYER, spell(&context.source_name()?)?.as_bytes()].concat();
        Ok(SaslStep::Done(
            Some(context.wrap(false, &choice)?.to_vec()),
            SaslIdentity::default(),
        ))
    }
}

/// The library reads the keytab anew each time, and renews a ticket from it when that is due.
fn credentials(principal: Option<&str>, usage: CredUsage) -> anyhow::Result<Cred> {
    let mechanisms = OidSet::singleton(GSS_MECH_KRB5)?;
    let own = principal.map(name).transpose()?;
    let acquired = Cred::acquire(own.as_ref(), None, usage, Some(&mechanisms));
    acquired.with_context(|| format!("cannot log in as {:?}", principal.unwrap_or("*")))
}

fn name(principal: &str) -> anyhow::Result<Name> {
    let name = Name::new(principal.as_bytes(), Some(GSS_NT_KRB5_PRINCIPAL))?;
    Ok(name.canonicalize(Some(GSS_MECH_KRB5))?)
}

fn spell(name: &Name) -> anyhow::Result<String> {
    Ok(String::from_utf8(name.display_name()?.to_vec())?)
}
