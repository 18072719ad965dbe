//! The keys and signatures that a certificate may have: those of Java 17's default `java.security`.

use anyhow::{bail, ensure};
use openssl::asn1::Asn1Object;
use openssl::nid::Nid;
use openssl::pkey::Id;
use openssl::x509::X509Ref;

use super::fields::CertificateFields;

const MIN_KEY_BITS: u32 = 1024;
const CURVES: [Nid; 3] = [Nid::X9_62_PRIME256V1, Nid::SECP384R1, Nid::SECP521R1];
const HASHES: [Nid; 5] = [
    Nid::SHA1,
    Nid::SHA224,
    Nid::SHA256,
    Nid::SHA384,
    Nid::SHA512,
];

pub fn check_key(certificate: &X509Ref) -> anyhow::Result<()> {
    let key = certificate.public_key()?;
    match key.id() {
        Id::RSA | Id::RSA_PSS | Id::DSA => ensure!(
            key.bits() >= MIN_KEY_BITS,
            "has a key of only {} bits; replace it with one of 2048 or more",
            key.bits()
        ),
        Id::EC => ensure!(
            (key.ec_key()?.group().curve_name()).is_some_and(|it| CURVES.contains(&it)),
            "has a key on an unsupported curve; replace it with one on P-256, P-384 or P-521"
        ),
        Id::ED25519 | Id::ED448 => {}
        _ => bail!("has a key of an unsupported kind; replace it with an RSA or EC key"),
    }
    Ok(())
}

pub fn check_signature(certificate: &X509Ref, fields: &CertificateFields) -> anyhow::Result<()> {
    let algorithm = certificate.signature_algorithm().object();
    let hash = match (algorithm.nid(), &fields.pss_hash) {
        (Nid::RSASSAPSS, Some(hash)) => Some(Asn1Object::from_str(hash)?.nid()),
        (Nid::RSASSAPSS, None) => Some(Nid::SHA1),
        (kind, _) if [Id::ED25519, Id::ED448].contains(&Id::from_raw(kind.as_raw())) => {
            return Ok(());
        }
        (kind, _) => kind.signature_algorithms().map(|it| it.digest),
    };
    ensure!(
        hash.is_some_and(|it| HASHES.contains(&it)),
        "is signed with a weak or unsupported hash ({algorithm}); have it signed with SHA-256"
    );
    Ok(())
}
