//! Session passwords. They follow from the id, so that any server can resume any session.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use jute::SessionId;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::sign::Signer;
use subtle::ConstantTimeEq;

use crate::config::SecretStep;

const MIN_SECRET_BYTES: usize = 16;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

type Password = [u8; 16];

pub struct Passwords(Option<(PKey<Private>, SecretStep)>);

impl Passwords {
    pub fn load(secret: Option<&(PathBuf, SecretStep)>) -> anyhow::Result<Self> {
        let Some((path, step)) = secret else {
            return Ok(Self(None));
        };
        let read = || Self::keyed_by(&fs::read(path)?, *step);
        read().with_context(|| format!("ironkeeper.sessionSecretFile: {path:?}"))
    }

    /// Servers must agree on the key, whichever editor saved their copy.
    fn keyed_by(file: &[u8], step: SecretStep) -> anyhow::Result<Self> {
        let secret = file.strip_prefix(BYTE_ORDER_MARK).unwrap_or(file);
        let secret = secret.trim_ascii();
        ensure!(
            secret.len() >= MIN_SECRET_BYTES,
            "it must hold at least {MIN_SECRET_BYTES} bytes"
        );
        Ok(Self(Some((PKey::hmac(secret)?, step))))
    }

    pub fn accepts(&self, session: SessionId, shown: &[u8]) -> bool {
        let is_required = matches!(self.0, Some((_, SecretStep::Require)));
        let valid = [self.keyed(session), (!is_required).then(|| javas(session))];
        valid.iter().flatten().any(|it| it.ct_eq(shown).into())
    }

    /// Clients keep the password of their latest handshake. One that is keyed stays so.
    pub fn issue(&self, session: SessionId, shown: &[u8]) -> Password {
        let only_accepts = matches!(self.0, Some((_, SecretStep::Accept)));
        let keyed = self.keyed(session);
        let keyed = keyed.filter(|it| !only_accepts || it.ct_eq(shown).into());
        keyed.unwrap_or_else(|| javas(session))
    }

    fn keyed(&self, session: SessionId) -> Option<Password> {
        let (key, _) = self.0.as_ref()?;
        let signer = Signer::new(MessageDigest::sha256(), key);
        let code = signer.and_then(|mut it| it.sign_oneshot_to_vec(&session.0.to_be_bytes()));
        code.expect("OpenSSL has HMAC").first_chunk().copied()
    }
}

/// The first 16 bytes of `java.util.Random`, seeded from the id. It is no secret.
fn javas(session: SessionId) -> Password {
    const ZOOKEEPER_SECRET: u64 = 0xb341_5c00;
    const MULTIPLIER: u64 = 0x5_deec_e66d;
    let mut state = session.0.cast_unsigned() ^ ZOOKEEPER_SECRET ^ MULTIPLIER;
    let mut password = [0; 16];
    for word in password.as_chunks_mut().0 {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(11);
        *word = ((state >> 16) as u32).to_le_bytes();
    }
    password
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: SessionId = SessionId(0x0100001469450000);

    #[test]
    fn without_a_secret_the_password_is_javas() {
        let expected = 0x1191ff4dca3b6718d7bce41523dae3f1_u128.to_be_bytes();
        assert_eq!(Passwords(None).issue(SESSION, &[]), expected);
    }

    #[test]
    fn each_step_takes_what_its_neighbours_issue() {
        let keyed = |file: &str, step| Passwords::keyed_by(file.as_bytes(), step).unwrap();
        let steps = [
            Passwords(None),
            keyed("sixteen letters!", SecretStep::Accept),
            keyed("sixteen letters!\n", SecretStep::Issue),
            keyed("\u{feff}sixteen letters!\r\n", SecretStep::Require),
        ];
        let takes = |server: &Passwords, issuer: &Passwords| {
            server.accepts(SESSION, &issuer.issue(SESSION, &[]))
        };
        for pair in steps.windows(2) {
            assert!(takes(&pair[0], &pair[1]) && takes(&pair[1], &pair[0]));
        }
        assert!(!takes(&steps[3], &steps[0]));
        assert!(!takes(
            &steps[3],
            &keyed("another long secret", SecretStep::Issue)
        ));
    }
}
