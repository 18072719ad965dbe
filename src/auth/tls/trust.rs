//! Whether a trust store vouches for a chain, by Java 17's rules (`PKIXValidator`).
//!
//! OpenSSL's rules differ both ways. Above all, it checks a certificate of the trust store like any
//! other, where Java takes it as a name and a key that the operator has chosen to trust.

use anyhow::{Context, anyhow, ensure};
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{
    X509, X509ExtendedKeyUsage, X509KeyUsage, X509Ref, X509StoreContext, X509StoreContextRef,
    X509VerifyResult,
};

use super::fields::CertificateFields;
use super::subject::about;
use super::{algorithms, expiry, subject};

/// Java's `jdk.tls.maxCertificateChainLength`. It bounds the signatures that we must check.
const MAX_CHAIN_LENGTH: usize = 10;
const NETSCAPE_CLIENT: u8 = 0x80;
const NETSCAPE_SERVER: u8 = 0x40;
/// X.509 counts its versions from 0.
const VERSION_3: i32 = 2;
const NO_AUTHORITY: &str = "has signed another, but is no authority's; issue it again with \
                            basicConstraints CA:TRUE, or trust the other certificate itself";

/// What the owner of a chain is in the handshake. A member is both, in turn.
#[derive(Clone, Copy)]
pub enum TlsRole {
    Client,
    Server,
}

/// What is known of a chain that has passed.
#[derive(Clone, Default)]
pub struct VerifiedChain {
    /// Whether one of its authorities has name constraints.
    pub is_constrained: bool,
    pub excluded_names: Vec<String>,
}

#[derive(Default)]
pub struct TrustStore {
    /// The store's setting, such as `ssl.trustStore`.
    pub name: String,
    pub anchors: Vec<X509>,
}

impl TrustStore {
    /// The owner's certificate comes first, and the others in any order.
    pub fn verify(&self, chain: &[X509], role: TlsRole) -> anyhow::Result<VerifiedChain> {
        let (own, links) = chain.split_first().context("it has no certificate")?;
        if self.anchors.contains(own) {
            about(own, algorithms::check_key(own))?;
            return Ok(VerifiedChain::default());
        }
        let mut links = Vec::from_iter(links.iter().take(MAX_CHAIN_LENGTH - 1));
        let (mut path, mut top) = (vec![own], own);
        loop {
            // Several anchors can share a key, as when a root has been issued again.
            let anchors = self.anchors.iter().filter(|it| leads_to(it, &path));
            let results = anchors.map(|anchor| check_path(&path, anchor, role));
            if let Some(result) = results.reduce(Result::or) {
                return result;
            }
            let next = links.iter().position(|it| names_as_issuer(top, it));
            top = links.remove(next.ok_or_else(|| self.unknown_issuer(own, top))?);
            path.push(top);
        }
    }

    fn unknown_issuer(&self, own: &X509Ref, top: &X509Ref) -> anyhow::Error {
        let [own, issuer] = [own.subject_name(), top.issuer_name()].map(subject::for_log);
        anyhow!(
            "the certificate of {own:?} comes from {issuer:?}, but no authority in {} has signed \
             it; add that issuer's certificate there, or put the whole chain in its key store",
            self.name
        )
    }
}

/// Checks from the anchor down: the other end's own key could make a signature slow to check.
fn leads_to(anchor: &X509, path: &[&X509]) -> bool {
    let issuers = [anchor].into_iter().chain(path.iter().rev().copied());
    (issuers.zip(path.iter().rev())).all(|(issuer, certificate)| has_signed(issuer, certificate))
}

/// `issued` compares the names and key identifiers, and wants `keyCertSign` in any `keyUsage`.
fn names_as_issuer(certificate: &X509Ref, issuer: &X509Ref) -> bool {
    issuer.issued(certificate) == X509VerifyResult::OK
}

fn has_signed(issuer: &X509Ref, certificate: &X509Ref) -> bool {
    names_as_issuer(certificate, issuer)
        && (issuer.public_key().and_then(|key| certificate.verify(&key))).unwrap_or(false)
}

/// Each certificate of `path` is signed by the next, and the last by `anchor`.
fn check_path(path: &[&X509], anchor: &X509, role: TlsRole) -> anyhow::Result<VerifiedChain> {
    let mut constraints = Vec::from_iter(about(anchor, check_anchor(anchor))?.excluded_names);
    for (depth, certificate) in path.iter().enumerate() {
        let fields = about(certificate, check_link(certificate))?;
        let fits_its_place = match depth {
            0 => check_usage(certificate, &fields, role),
            _ => check_authority(certificate, &fields, &path[1..depth]),
        };
        about(certificate, fits_its_place)?;
        constraints.extend(fields.excluded_names);
    }
    let is_constrained = !constraints.is_empty();
    if is_constrained {
        about(path[0], check_constraints(path, anchor))?;
    }
    Ok(VerifiedChain {
        is_constrained,
        excluded_names: constraints.concat(),
    })
}

/// An anchor's dates, signature, purposes and path length do not count.
fn check_anchor(anchor: &X509Ref) -> anyhow::Result<CertificateFields> {
    algorithms::check_key(anchor)?;
    let fields = fields_of(anchor)?;
    // Java lets any version 1 certificate sign, so a client's could issue the super user's.
    let is_old_root = anchor.version() < VERSION_3 && has_signed(anchor, anchor);
    ensure!(fields.is_authority || is_old_root, NO_AUTHORITY);
    Ok(fields)
}

fn check_link(certificate: &X509Ref) -> anyhow::Result<CertificateFields> {
    expiry::check_dates(certificate)?;
    algorithms::check_key(certificate)?;
    let fields = fields_of(certificate)?;
    algorithms::check_signature(certificate, &fields)?;
    match &fields.unknown_critical {
        Some(kind) => Err(anyhow!(
            "has the unsupported critical extension {kind}; issue it again without that"
        )),
        None => Ok(fields),
    }
}

/// `below` are the authorities between this one and the owner's certificate.
fn check_authority(
    certificate: &X509Ref,
    fields: &CertificateFields,
    below: &[&X509],
) -> anyhow::Result<()> {
    ensure!(fields.is_authority, NO_AUTHORITY);
    let is_self_issued =
        |it: &X509| (it.subject_name().try_cmp(it.issuer_name())).is_ok_and(|it| it.is_eq());
    let count = below.iter().filter(|it| !is_self_issued(it)).count();
    ensure!(
        (certificate.pathlen()).is_none_or(|most| count <= most as usize),
        "has more authorities below it than its pathlen allows; shorten the chain"
    );
    Ok(())
}

fn check_usage(
    certificate: &X509Ref,
    fields: &CertificateFields,
    role: TlsRole,
) -> anyhow::Result<()> {
    use X509ExtendedKeyUsage as Usage;
    let (usages, netscape_bit, name) = match role {
        TlsRole::Client => (Usage::SSL_CLIENT, NETSCAPE_CLIENT, "client"),
        TlsRole::Server => (Usage::SSL_SERVER | Usage::SGC, NETSCAPE_SERVER, "server"),
    };
    ensure!(
        (certificate.key_usage()).is_none_or(|it| it.contains(X509KeyUsage::DIGITAL_SIGNATURE)),
        "lacks digitalSignature in its keyUsage; issue it again with that"
    );
    ensure!(
        (certificate.extended_key_usage()).is_none_or(|it| it.intersects(usages | Usage::ANYEKU)),
        "lacks {name}Auth in its extendedKeyUsage; issue it again with that"
    );
    ensure!(
        (fields.netscape_type).is_none_or(|it| it & netscape_bit != 0),
        "lacks {name} in its nsCertType; issue it again without that extension"
    );
    Ok(())
}

/// Name constraints are left to OpenSSL. Unlike Java, it applies the anchor's too.
fn check_constraints(path: &[&X509], anchor: &X509) -> anyhow::Result<()> {
    let (mut store, mut links) = (X509StoreBuilder::new()?, Stack::new()?);
    store.add_cert(anchor.clone())?;
    store.set_flags(
        X509VerifyFlags::PARTIAL_CHAIN
            | X509VerifyFlags::NO_CHECK_TIME
            | X509VerifyFlags::IGNORE_CRITICAL,
    )?;
    path.iter().try_for_each(|&it| links.push(it.clone()))?;
    let verify = |it: &mut X509StoreContextRef| Ok((it.verify_cert()?, it.error()));
    let (passes, cause) = X509StoreContext::new()?.init(&store.build(), path[0], &links, verify)?;
    ensure!(
        passes,
        "breaks the name constraints of its authorities ({cause}); issue it again within them"
    );
    Ok(())
}

fn fields_of(certificate: &X509Ref) -> anyhow::Result<CertificateFields> {
    CertificateFields::parse(&certificate.to_der()?)
        .map_err(|_| anyhow!("is malformed; issue it again"))
}
