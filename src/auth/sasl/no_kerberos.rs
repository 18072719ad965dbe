//! Stands in for `kerberos` in a build without that feature, where its settings stop the start.

use anyhow::bail;

use super::exchange::{Mechanism, SaslStep};

struct NoKerberos;

impl Mechanism for NoKerberos {
    fn step(&mut self, _: &[u8]) -> anyhow::Result<SaslStep> {
        refuse()
    }
}

fn refuse<T>() -> anyhow::Result<T> {
    bail!("this build has no Kerberos; build it with --features kerberos")
}

pub fn local_realm() -> anyhow::Result<String> {
    refuse()
}

pub fn require_key(_: Option<&str>) -> anyhow::Result<()> {
    refuse()
}

pub fn acceptor(_: Option<String>) -> Box<dyn Mechanism> {
    Box::new(NoKerberos)
}

pub fn initiator(_: Option<String>, _: String) -> Box<dyn Mechanism> {
    Box::new(NoKerberos)
}
