//! The forms of `sasl` and `x509` ids.

/// The attribute names that Java's `X500Principal` knows.
const KEYWORDS: &str = "CN C L S ST O OU T IP STREET DC DNQUALIFIER DNQ SURNAME GIVENNAME INITIALS \
    GENERATION UID SERIALNUMBER EMAIL EMAILADDRESS";

/// `user/host@REALM`. A name without a realm is all user.
pub struct Principal<'a> {
    pub user: &'a str,
    pub host: Option<&'a str>,
    pub realm: Option<&'a str>,
}

impl<'a> Principal<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let Some((local, realm)) = name.split_once('@') else {
            return Some(Self {
                user: name,
                host: None,
                realm: None,
            });
        };
        let mut parts = local.split('/');
        let (user, host) = (parts.next()?, parts.next());
        let is_whole = parts.next().is_none() && !realm.contains(['/', '@']);
        is_whole.then_some(Self {
            user,
            host,
            realm: Some(realm),
        })
    }
}

/// Whether each attribute begins with a keyword or an OID. Values are not looked into.
pub fn is_distinguished_name(name: &str) -> bool {
    let (mut is_escaped, mut is_quoted) = (false, false);
    let ends_attribute = |letter| {
        let is_plain = !std::mem::take(&mut is_escaped);
        is_escaped = is_plain && letter == '\\';
        is_quoted ^= is_plain && letter == '"';
        is_plain && !is_quoted && ",;+".contains(letter)
    };
    let is_key = |key: &str| {
        let key = key.trim().to_ascii_uppercase();
        let mut numbers = key.strip_prefix("OID.").unwrap_or(&key).split('.');
        KEYWORDS.split(' ').any(|it| it == key)
            || (key.contains('.') && numbers.all(|it| it.parse::<u128>().is_ok()))
    };
    let is_attribute = |it: &str| it.split_once('=').is_some_and(|(key, _)| is_key(key));
    name.is_empty() || name.split(ends_attribute).all(is_attribute)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_distinguished_name_has_only_known_keys() {
        for name in [
            "",
            "CN=a",
            r"cn=a\, b, O=c+2.5.4.5=#130131",
            "O=\"a, b\";C=US",
        ] {
            assert!(super::is_distinguished_name(name), "{name}");
        }
        for name in ["a", "CN=a,", "CN=a, b", "NAME=a", "1.x=a"] {
            assert!(!super::is_distinguished_name(name), "{name}");
        }
    }
}
