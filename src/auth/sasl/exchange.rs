//! What both mechanisms are, in either role.

pub trait Mechanism: Send {
    /// Takes the other end's token. The end that dials begins with an empty one. It may block.
    fn step(&mut self, token: &[u8]) -> anyhow::Result<Step>;
}

pub enum Step {
    Send(Vec<u8>),
    /// With a last token, if there is one.
    Done(Option<Vec<u8>>, Proof),
}

/// Who the other end has turned out to be.
#[derive(Default)]
pub struct Proof {
    pub name: String,
    /// Whom it asks to act for. Nothing vouches for that.
    pub acts_for: Option<String>,
}
