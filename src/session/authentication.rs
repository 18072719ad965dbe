//! How a connection comes by its ids: from its certificate, from `addauth` and from SASL.

use std::net::IpAddr;
use std::sync::Arc;

use jute::{AuthRequest, Decode, ErrorCode, Zxid};

use super::outbox::{Handled, Outbox};
use super::request::Request;
use super::service::ClientService;
use crate::meter::Count;
use crate::tree::Credentials;

pub enum SaslReply {
    /// The next token. A server without SASL answers with a null one.
    Token(Option<Vec<u8>>),
    /// The last token, and the client's id.
    Authenticated(Option<Vec<u8>>, String),
    Failed,
}

pub struct Authentication {
    pub credentials: Arc<Credentials>,
    /// Whether the connection has an id of the scheme that `enforce.auth.schemes` demands, if any.
    pub is_admitted: bool,
}

impl Authentication {
    pub fn new(service: &ClientService, peer: IpAddr) -> Self {
        let credentials = Arc::new(Credentials::of_peer(peer));
        Self {
            is_admitted: credentials.is_admitted(&service.rules),
            credentials,
        }
    }

    pub fn on_certificate(&mut self, service: &ClientService, subject: String) -> Handled {
        let result = self.update(service, |it| it.certify(&service.rules, subject));
        Handled::closing_if(result.is_err())
    }

    pub fn on_sasl(
        &mut self,
        service: &ClientService,
        outbox: &mut Outbox,
        xid: i64,
        reply: SaslReply,
    ) -> Handled {
        let rules = &service.rules;
        let token = match reply {
            SaslReply::Token(token) => Ok(token),
            SaslReply::Authenticated(token, id) => self
                .update(service, |it| it.add_sasl_user(rules, id))
                .map(|()| token),
            SaslReply::Failed => self
                .update(service, |_| Err(ErrorCode::AUTH_FAILED))
                .map(|()| None),
        };
        let error = match token {
            Err(_) if rules.schemes.demands("sasl") => ErrorCode::AUTH_REQUIRED,
            Err(error) if !rules.schemes.keeps_failed_clients => error,
            _ => ErrorCode::OK,
        };
        outbox.push(xid, Zxid::ZERO, error, token.unwrap_or_default().as_deref());
        Handled::closing_if(error != ErrorCode::OK)
    }

    pub fn on_auth(
        &mut self,
        service: &ClientService,
        outbox: &mut Outbox,
        request: &Request,
    ) -> Handled {
        let Ok(auth) = AuthRequest::decode(&request.body) else {
            return Handled::Closing;
        };
        let (rules, scheme) = (&service.rules, auth.scheme.unwrap_or_default());
        let result = self.update(service, |it| {
            it.authenticate(rules, &scheme, auth.credential)
        });
        if scheme == "ensemble" && result != Err(ErrorCode::AUTH_FAILED) {
            let is_unchecked = auth.credential.is_none_or(<[u8]>::is_empty)
                || rules.schemes.ensemble_names.is_empty();
            service.meter.count(match result {
                Ok(()) if is_unchecked => Count::EnsembleUnchecked,
                Ok(()) => Count::EnsembleMatches,
                Err(_) => Count::EnsembleMismatches,
            });
        }
        // A client that has reached the wrong ensemble hears nothing, and so tries its next server.
        if result != Err(ErrorCode::BAD_ARGUMENTS) {
            let error = result.err().unwrap_or(ErrorCode::OK);
            outbox.refuse(request.xid, Zxid::ZERO, error);
        }
        Handled::closing_if(result.is_err())
    }

    fn update(
        &mut self,
        service: &ClientService,
        change: impl FnOnce(&mut Credentials) -> Result<(), ErrorCode>,
    ) -> Result<(), ErrorCode> {
        let result = change(Arc::make_mut(&mut self.credentials));
        self.is_admitted = self.credentials.is_admitted(&service.rules);
        let failures = result.is_err().into();
        service.meter.add(Count::AuthFailures, failures);
        result
    }
}
