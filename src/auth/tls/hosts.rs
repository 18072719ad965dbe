//! Whether a certificate is for the host that showed it.
//!
//! ZooKeeper has one matcher for `fips-mode` and another without. A name that either takes is taken.

use std::net::IpAddr;

use anyhow::ensure;
use openssl::nid::Nid;
use openssl::x509::{GeneralNameRef, X509Ref};

use super::subject;
use super::trust::VerifiedChain;
use crate::net::dns;

/// The address is tried first, then the name that was dialled, or else the address's own name.
pub async fn check(
    certificate: &X509Ref,
    verified: &VerifiedChain,
    address: IpAddr,
    dialled: Option<String>,
    may_look_up: bool,
) -> anyhow::Result<()> {
    let (names, addresses) = hosts_of(certificate, verified);
    if addresses.contains(&address) {
        return Ok(());
    }
    let host = match dialled.filter(|it| it.parse::<IpAddr>().is_err()) {
        None if may_look_up => dns::name_of(address).await,
        dialled => dialled,
    };
    // OpenSSL does not see that `*.test` covers an excluded `zk.test`.
    let is_covered = |by: &[String], host| by.iter().any(|it| matches(it, host));
    ensure!(
        (host.as_ref())
            .is_some_and(|it| is_covered(&names, it) && !is_covered(&verified.excluded_names, it)),
        "its certificate is not for {address}{}, but for {:?}; issue it again for that host",
        match host {
            Some(host) => format!(" or {host:?}"),
            None if may_look_up => " (DNS gives it no name)".into(),
            None => String::new(),
        },
        subject::shorten(
            Vec::from_iter((names.into_iter()).chain(addresses.iter().map(IpAddr::to_string)))
                .join(", ")
        )
    );
    Ok(())
}

/// The common name counts as a name if no other is given, and as an address if no host is.
fn hosts_of(certificate: &X509Ref, verified: &VerifiedChain) -> (Vec<String>, Vec<IpAddr>) {
    let listed = certificate.subject_alt_names();
    // Beside a name that cannot be read here, OpenSSL would not constrain the common name.
    let may_stand_in =
        |it: &String| !verified.is_constrained || (listed.is_none() && is_domain(it));
    let listed = || listed.iter().flatten();
    let mut names = Vec::from_iter(listed().filter_map(|it| Some(it.dnsname()?.to_owned())));
    let mut addresses = Vec::from_iter(listed().filter_map(address_in));
    // A constraint on IPv4 does not reach the same address in IPv6's form.
    if !verified.is_constrained {
        addresses.iter_mut().for_each(|it| *it = it.to_canonical());
    }
    let common = common_name(certificate).filter(may_stand_in);
    if let Some(common) = common.filter(|_| names.is_empty()) {
        match common.parse() {
            Ok(address) if addresses.is_empty() => addresses.push(address),
            Ok(_) => {}
            Err(_) => names.push(common),
        }
    }
    // Constraints compare text, so `zk.*.test` or `zk.prod.test.` would escape one on `prod.test`.
    let is_comparable = |it: &str| {
        it.split('.')
            .skip(1)
            .all(|it| !it.is_empty() && !it.contains('*'))
    };
    names.retain(|it| !verified.is_constrained || is_comparable(it));
    (names, addresses)
}

fn address_in(name: &GeneralNameRef) -> Option<IpAddr> {
    let bytes = name.ipaddress()?;
    let old = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    old.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// Of several, the last is the most specific.
fn common_name(certificate: &X509Ref) -> Option<String> {
    let all = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
    all.last()?.data().to_string().ok()
}

/// OpenSSL holds a common name to an authority's name constraints only if it has this form.
fn is_domain(name: &str) -> bool {
    let is_label = |it: &str| {
        let is_letter = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
        !it.is_empty() && it.trim_matches('-') == it && it.chars().all(is_letter)
    };
    name.contains('.') && name.split('.').all(is_label) && name.parse::<IpAddr>().is_err()
}

/// A `*` stands for any part of one label.
fn matches(pattern: &str, host: &str) -> bool {
    let [pattern, host] = [pattern, host].map(|it| it.trim_end_matches('.').to_ascii_lowercase());
    let [patterns, labels] = [&pattern, &host].map(|it| Vec::from_iter(it.split('.')));
    let is_too_wide =
        pattern.matches('*').count() > 1 && patterns[patterns.len() - 1].contains('*');
    !is_too_wide
        && patterns.len() == labels.len()
        && (patterns.iter().zip(labels)).all(|(it, label)| fits(it, label))
}

fn fits(pattern: &str, label: &str) -> bool {
    let mut pieces = pattern.split('*');
    let rest = pieces.next().and_then(|first| label.strip_prefix(first));
    let Some(last) = pieces.next_back() else {
        return rest == Some("");
    };
    let rest = pieces.fold(rest, |rest, piece| Some(rest?.split_once(piece)?.1));
    rest.is_some_and(|it| it.ends_with(last))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_wildcard_stays_within_its_label() {
        for (pattern, host, is_match) in [
            ("ZK.test", "zk.TEST.", true),
            ("zk.test", "zk1.test", false),
            ("*.test", "zk.test", true),
            ("*.test", "a.zk.test", false),
            ("*.test", "test", false),
            ("*.*.test", "a.zk.test", true),
            ("*.*.*", "a.zk.test", false),
            ("z*-*1.test", "zk-01.test", true),
            ("zk*k.test", "zk.test", false),
            ("zk.test\0.other", "zk.test", false),
        ] {
            assert_eq!(super::matches(pattern, host), is_match, "{pattern} {host}");
        }
    }
}
