//! A Jute record inside a command's JSON.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use jute::{Decode, Encode, Malformed};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Encoded(pub Vec<u8>);

impl Encoded {
    pub fn new(value: &impl Encode) -> Self {
        Self(value.to_bytes())
    }

    pub fn decode<T: for<'a> Decode<'a>>(&self) -> Result<T, Malformed> {
        T::decode(&self.0)
    }
}

/// Requests are logged, and these bytes may be nodes' data.
impl fmt::Debug for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl From<Encoded> for String {
    fn from(encoded: Encoded) -> Self {
        BASE64_STANDARD.encode(encoded.0)
    }
}

impl TryFrom<String> for Encoded {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}
