//! Whether a certificate is for the host that showed it.

use std::net::IpAddr;

use anyhow::ensure;
use openssl::error::ErrorStack;
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::{X509VerifyFlags, X509VerifyParam};
use openssl::x509::{X509, X509StoreContext};

use crate::auth::dns;

/// The address is tried first, then the name that was dialled, or else the address's own name.
/// This blocks.
pub fn check(
    certificate: &X509,
    address: IpAddr,
    dialled: Option<String>,
    may_look_up: bool,
) -> anyhow::Result<()> {
    let is_named = |name: &str| passes(certificate, |it| it.set_host(name));
    // Only a certificate without alternative names may have an address as its common name.
    if passes(certificate, |it| it.set_ip(address))?
        || (certificate.subject_alt_names().is_none() && is_named(&address.to_string())?)
    {
        return Ok(());
    }
    let dialled = dialled.filter(|it| it.parse::<IpAddr>().is_err());
    let name = dialled.or_else(|| may_look_up.then(|| dns::name_of(address)).flatten());
    ensure!(
        name.as_deref().map(is_named).transpose()? == Some(true),
        "its certificate is not for {address}{}",
        name.map(|it| format!(" or {it:?}")).unwrap_or_default()
    );
    Ok(())
}

/// OpenSSL compares names as part of a verification, so the certificate vouches for itself.
fn passes(
    certificate: &X509,
    demand: impl FnOnce(&mut X509VerifyParam) -> Result<(), ErrorStack>,
) -> Result<bool, ErrorStack> {
    let (mut demands, mut store) = (X509VerifyParam::new()?, X509StoreBuilder::new()?);
    demand(&mut demands)?;
    demands.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    store.set_param(&demands)?;
    store.add_cert(certificate.clone())?;
    X509StoreContext::new()?.init(&store.build(), certificate, &*Stack::new()?, |it| {
        it.verify_cert()
    })
}
