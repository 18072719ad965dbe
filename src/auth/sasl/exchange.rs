//! The steps of a SASL exchange, for both mechanisms and both ends.

use anyhow::ensure;

pub trait Mechanism: Send {
    /// Takes the other end's token. The end that dials begins with an empty one. A step may block.
    fn step(&mut self, token: &[u8]) -> anyhow::Result<SaslStep>;
}

pub enum SaslStep {
    Send(Vec<u8>),
    /// The exchange has succeeded. A last token may have to be sent.
    Done(Option<Vec<u8>>, SaslIdentity),
}

/// Who the other end has turned out to be.
#[derive(Default)]
pub struct SaslIdentity {
    pub name: String,
    /// The authorization id: whom the other end asks to act for. Nothing vouches for that.
    pub acts_for: Option<String>,
}

impl SaslIdentity {
    /// Nobody may act for another, as in ZooKeeper since 3.9.7.
    pub fn into_name(self) -> anyhow::Result<String> {
        let name = self.name;
        ensure!(
            self.acts_for.is_none_or(|it| it.is_empty() || it == name),
            "{name:?} asks to act for another; leave its SASL authorization id unset"
        );
        Ok(name)
    }
}
