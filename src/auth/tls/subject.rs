//! A certificate's subject as Java's `X500Principal.getName()` spells it. Stored ACLs hold this.

use anyhow::anyhow;
use asn1_rs::Tag;
use openssl::x509::{X509NameRef, X509Ref};

use super::der::{self, DerValue};

const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("0.9.2342.19200300.100.1.1", "UID"),
];
const STRINGS: [Tag; 6] = [
    Tag::PrintableString,
    Tag::TeletexString,
    Tag::Ia5String,
    Tag::GeneralString,
    Tag::BmpString,
    Tag::Utf8String,
];

/// An untrusted certificate can hold kilobytes of names.
const MAX_LOGGED_BYTES: usize = 256;

pub fn of(name: &X509NameRef) -> Option<String> {
    spell(&name.to_der().ok()?).ok()
}

pub fn for_log(name: &X509NameRef) -> String {
    shorten(of(name).unwrap_or_default())
}

/// The checks say only what is wrong, and this says with which certificate.
pub fn about<T>(certificate: &X509Ref, checked: anyhow::Result<T>) -> anyhow::Result<T> {
    checked.map_err(|fault| {
        let owner = for_log(certificate.subject_name());
        anyhow!("the certificate of {owner:?} {fault}")
    })
}

pub fn shorten(mut names: String) -> String {
    names.truncate(names.floor_char_boundary(MAX_LOGGED_BYTES));
    names
}

/// Takes the name in DER.
pub fn spell(name: &[u8]) -> anyhow::Result<String> {
    let mut components = Vec::new();
    for component in der::single(name)?.parts()?.iter().rev() {
        let attributes: anyhow::Result<Vec<_>> = component.parts()?.iter().map(attribute).collect();
        components.push(attributes?.join("+"));
    }
    Ok(components.join(","))
}

fn attribute(pair: &DerValue) -> anyhow::Result<String> {
    let [kind, value] = der::exactly(pair.parts()?)?;
    let kind = kind.oid()?;
    Ok(match KEYWORDS.iter().find(|(known, _)| *known == kind) {
        // Java 17 reads every kind of string as UTF-8.
        Some((_, keyword)) if STRINGS.iter().any(|it| value.is(*it)) => {
            let text = String::from_utf8_lossy(value.content());
            format!("{keyword}={}", escape(&text))
        }
        Some((_, keyword)) => format!("{keyword}=#{}", hex::encode(value.whole)),
        None => format!("{kind}=#{}", hex::encode(value.whole)),
    })
}

fn escape(value: &str) -> String {
    let is_blank = [' ', '\r'];
    let inner = value.len() - value.trim_start_matches(is_blank).len()
        ..value.trim_end_matches(is_blank).len();
    let mut escaped = String::new();
    for (index, letter) in value.char_indices() {
        match letter {
            '\0' => escaped += "\\00",
            _ if ",=+<>#;\"\\".contains(letter) || !inner.contains(&index) => {
                escaped.extend(['\\', letter])
            }
            _ => escaped.push(letter),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use openssl::x509::X509Name;

    #[test]
    fn the_last_component_comes_first_and_an_address_is_in_hex() {
        let mut name = X509Name::builder().unwrap();
        for (key, value) in [
            ("C", "US"),
            ("O", "Acme, Inc"),
            ("CN", " a b "),
            ("emailAddress", "a@b.c"),
        ] {
            name.append_entry_by_text(key, value).unwrap();
        }
        assert_eq!(
            super::spell(&name.build().to_der().unwrap()).unwrap(),
            r"1.2.840.113549.1.9.1=#16056140622e63,CN=\ a b\ ,O=Acme\, Inc,C=US"
        );
    }
}
