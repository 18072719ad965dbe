//! Who sent a forwarded request. Requests come in runs from one sender, so the last
//! sender's ids are kept in both forms.

use std::sync::Arc;

use bytes::Bytes;
use jute::{Decode, Encode, Identity};

use crate::tree::Credentials;

#[derive(Default)]
pub struct IdentityCache {
    decoded: Arc<Credentials>,
    /// Empty until the first request.
    encoded: Bytes,
}

impl IdentityCache {
    pub fn encode(&mut self, credentials: &Arc<Credentials>) -> Bytes {
        let is_known = Arc::ptr_eq(&self.decoded, credentials)
            || self.decoded.identities() == credentials.identities();
        if self.encoded.is_empty() || !is_known {
            self.encoded = credentials.identities().to_bytes().into();
            self.decoded = credentials.clone();
        }
        self.encoded.clone()
    }

    /// A null list means nobody.
    pub fn decode(&mut self, encoded: &Bytes) -> Arc<Credentials> {
        if self.encoded != *encoded {
            let listed = Vec::<Identity>::decode(encoded).unwrap_or_default();
            let identities: Vec<_> = listed.iter().map(Identity::to_static).collect();
            self.encoded = identities.to_bytes().into();
            self.decoded = Arc::new(Credentials::new(identities));
        }
        self.decoded.clone()
    }
}
