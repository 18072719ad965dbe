//! Has `TrustStore` decide on the other end's chain during a handshake, in place of OpenSSL.

use std::sync::{Arc, OnceLock};

use anyhow::bail;
use openssl::error::ErrorStack;
use openssl::ssl::{SslRef, SslVerifyMode};
use openssl::x509::{X509StoreContextRef, X509VerifyResult};

use super::trust::{TlsRole, TrustStore, VerifiedChain};

pub struct ChainCheck(Arc<OnceLock<anyhow::Result<VerifiedChain>>>);

impl ChainCheck {
    /// OpenSSL puts the chain in order, and then calls back for each fault and each certificate.
    pub fn attach(
        ssl: &mut SslRef,
        mode: SslVerifyMode,
        trust: Arc<TrustStore>,
        role: TlsRole,
    ) -> Self {
        let shared = Arc::new(OnceLock::new());
        let chain_check = Self(shared.clone());
        ssl.set_verify_callback(
            mode,
            move |openssl_accepts, context: &mut X509StoreContextRef| {
                let verify = || {
                    let chain = context.chain().into_iter().flatten();
                    trust.verify(&Vec::from_iter(chain.map(ToOwned::to_owned)), role)
                };
                let is_trusted = shared.get_or_init(verify).is_ok();
                // An error left in the thread's queue would make the next wait for input look fatal.
                ErrorStack::get();
                // If OpenSSL goes on to find a fault itself, its alert tells the other end which.
                if is_trusted || (openssl_accepts && context.error_depth() > 0) {
                    return true;
                }
                if openssl_accepts {
                    context.set_error(X509VerifyResult::APPLICATION_VERIFICATION);
                }
                false
            },
        );
        chain_check
    }

    /// Call it at the end of the handshake, whether that has failed or not.
    pub fn check(self, ssl: &SslRef) -> anyhow::Result<VerifiedChain> {
        match self.0.get() {
            Some(Ok(verified)) => Ok(verified.clone()),
            Some(Err(cause)) => bail!("TLS: {cause}"),
            None if ssl.peer_certificate().is_none() => Ok(VerifiedChain::default()),
            None => bail!("TLS: its certificate has not been checked"),
        }
    }
}
