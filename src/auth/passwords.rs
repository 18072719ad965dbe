//! Session passwords. Each follows from its session's id, so any server can resume any session.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use jute::{Encode, Key, SessionId};
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::sign::Signer;
use subtle::ConstantTimeEq;

use crate::config::SecretStep;
use crate::session::Password;

const MIN_SECRET_BYTES: usize = 16;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Default)]
pub struct Passwords {
    /// The key from `ironkeeper.sessionSecretFile`. It replaces the default password, which is
    /// keyed by the ensemble's secret, or else derived.
    configured: Option<(PKey<Private>, SecretStep)>,
    ensemble_key: Option<PKey<Private>>,
}

impl Passwords {
    pub fn load(secret: Option<&(PathBuf, SecretStep)>) -> anyhow::Result<Self> {
        let Some((path, step)) = secret else {
            return Ok(Self::default());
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
        Ok(Self {
            configured: Some((PKey::hmac(secret)?, step)),
            ensemble_key: None,
        })
    }

    pub fn set_ensemble_key(&mut self, key: Option<Key>) {
        self.ensemble_key = key.map(|it| PKey::hmac(&it.to_bytes()).expect("OpenSSL has HMAC"));
    }

    pub fn accepts(&self, session: SessionId, shown: &Password, takes_derived: bool) -> bool {
        let takes_default = !matches!(self.configured, Some((_, SecretStep::Require)));
        let valid = [
            self.configured.as_ref().map(|(key, _)| keyed(key, session)),
            self.ensemble_key
                .as_ref()
                .filter(|_| takes_default)
                .map(|key| keyed(key, session)),
            (takes_default && takes_derived).then(|| java_password(session)),
        ];
        valid.iter().flatten().any(|it| it.ct_eq(shown).into())
    }

    /// Clients keep the password of their latest handshake. One that is keyed by the file stays so.
    pub fn issue(&self, session: SessionId, shown: Option<&Password>, is_keyed: bool) -> Password {
        if let Some((key, step)) = &self.configured {
            let password = keyed(key, session);
            if *step != SecretStep::Accept || shown.is_some_and(|it| it.ct_eq(&password).into()) {
                return password;
            }
        }
        let key = self.ensemble_key.as_ref().filter(|_| is_keyed);
        key.map_or_else(|| java_password(session), |key| keyed(key, session))
    }
}

fn keyed(key: &PKey<Private>, session: SessionId) -> Password {
    let signer = Signer::new(MessageDigest::sha256(), key);
    let code = signer.and_then(|mut it| it.sign_oneshot_to_vec(&session.0.to_be_bytes()));
    *code
        .expect("OpenSSL has HMAC")
        .first_chunk()
        .expect("SHA-256 gives 32 bytes")
}

/// The first 16 bytes of `java.util.Random`, seeded from the id. Anyone can compute it.
fn java_password(session: SessionId) -> Password {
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
        assert_eq!(Passwords::default().issue(SESSION, None, false), expected);
    }

    #[test]
    fn each_step_takes_what_its_neighbours_issue() {
        let keyed = |file: &str, step| Passwords::keyed_by(file.as_bytes(), step).unwrap();
        let steps = [
            Passwords::default(),
            keyed("sixteen letters!", SecretStep::Accept),
            keyed("sixteen letters!\n", SecretStep::Issue),
            keyed("\u{feff}sixteen letters!\r\n", SecretStep::Require),
        ];
        let takes = |server: &Passwords, issuer: &Passwords| {
            server.accepts(SESSION, &issuer.issue(SESSION, None, false), true)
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
