//! The fields of a certificate that the `openssl` crate does not show.

use anyhow::Context;
use asn1_rs::Tag;

use super::der::{self, DerValue};

const BASIC_CONSTRAINTS: &str = "2.5.29.19";
const NAME_CONSTRAINTS: &str = "2.5.29.30";
const NETSCAPE_TYPE: &str = "2.16.840.1.113730.1.1";
/// The extensions that Java's path validation knows.
const KNOWN_EXTENSIONS: [&str; 9] = [
    BASIC_CONSTRAINTS,
    NAME_CONSTRAINTS,
    "2.5.29.15", // keyUsage
    "2.5.29.17", // subjectAltName
    "2.5.29.32", // certificatePolicies
    "2.5.29.33", // policyMappings
    "2.5.29.36", // policyConstraints
    "2.5.29.37", // extendedKeyUsage
    "2.5.29.54", // inhibitAnyPolicy
];
const RSASSA_PSS: &str = "1.2.840.113549.1.1.10";
const EXTENSIONS_FIELD: u32 = 3;
const PSS_HASH_FIELD: u32 = 0;
const EXCLUDED_SUBTREES_FIELD: u32 = 1;
const DNS_NAME_FIELD: u32 = 2;

#[derive(Default)]
pub struct CertificateFields {
    pub is_authority: bool,
    /// The DNS names that the name constraints exclude. `None` if there are no constraints.
    pub excluded_names: Option<Vec<String>>,
    /// The first byte of `nsCertType`.
    pub netscape_type: Option<u8>,
    pub unknown_critical: Option<String>,
    /// The hash that an RSASSA-PSS signature names. Without one it uses SHA-1.
    pub pss_hash: Option<String>,
}

impl CertificateFields {
    /// Takes the certificate in DER.
    pub fn parse(certificate: &[u8]) -> anyhow::Result<Self> {
        let [signed, algorithm, _signature] = der::exactly(der::single(certificate)?.parts()?)?;
        let mut fields = Self {
            pss_hash: pss_hash(&algorithm)?,
            ..Self::default()
        };
        if let Some(extensions) = signed.field(EXTENSIONS_FIELD)? {
            for extension in extensions.parts()? {
                fields.read_extension(&extension.parts()?)?;
            }
        }
        Ok(fields)
    }

    fn read_extension(&mut self, parts: &[DerValue]) -> anyhow::Result<()> {
        let (kind, is_critical, value) = match parts {
            [kind, value] => (kind.oid()?, false, value),
            [kind, critical, value] => (kind.oid()?, critical.is_true(), value),
            _ => anyhow::bail!("an extension has {} parts", parts.len()),
        };
        anyhow::ensure!(value.is(Tag::OctetString), "an extension has no value");
        match kind.as_str() {
            BASIC_CONSTRAINTS => {
                let constraints = der::single(value.content())?.parts()?;
                self.is_authority = constraints.first().is_some_and(DerValue::is_true);
            }
            NAME_CONSTRAINTS => self.excluded_names = Some(excluded_names(value.content())?),
            NETSCAPE_TYPE => {
                // A bit string begins with the number of its unused bits.
                let bits = der::single(value.content())?.content();
                self.netscape_type = Some(bits.get(1).copied().unwrap_or_default());
            }
            _ => {}
        }
        if is_critical && !KNOWN_EXTENSIONS.contains(&kind.as_str()) {
            self.unknown_critical = Some(kind);
        }
        Ok(())
    }
}

fn excluded_names(constraints: &[u8]) -> anyhow::Result<Vec<String>> {
    let excluded = der::single(constraints)?.marked(EXCLUDED_SUBTREES_FIELD)?;
    let mut names = Vec::new();
    for subtree in excluded.map_or(Ok(Vec::new()), |it| it.parts())? {
        let name = subtree.marked(DNS_NAME_FIELD)?;
        names.extend(name.map(|it| String::from_utf8_lossy(it.content()).into_owned()));
    }
    Ok(names)
}

fn pss_hash(signature_algorithm: &DerValue) -> anyhow::Result<Option<String>> {
    let hash = match &signature_algorithm.parts()?[..] {
        [kind, parameters] if kind.oid()? == RSASSA_PSS => parameters.field(PSS_HASH_FIELD)?,
        _ => None,
    };
    let kind = |hash: DerValue| hash.parts()?.first().context("a hash has no name")?.oid();
    hash.map(kind).transpose()
}
