//! The ids of the `ip` scheme: an address, or a network as `address/bits`.

use std::net::IpAddr;

use ipnet::IpNet;

pub fn parse_network(id: &str) -> Option<IpNet> {
    match id.split_once('/') {
        Some((address, bits)) => IpNet::new(parse_address(address)?, bits.parse().ok()?).ok(),
        None => parse_address(id).map(IpNet::from),
    }
}

/// Java allows leading zeros in IPv4 and no dotted tail in IPv6; Rust's parser does the opposite.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    if !text.contains('.') {
        return text.parse().ok();
    }
    let mut parts = text.split('.').map(|part| part.parse::<u8>().ok());
    let mut next = || parts.next().flatten();
    let octets = [next()?, next()?, next()?, next()?];
    parts.next().is_none().then_some(octets.into())
}

/// An address as Java spells it, which never shortens IPv6.
pub fn spell(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => crate::config::spell_ipv6(address),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn networks_parse_as_in_java() {
        let holds = |id, address| {
            parse_network(id)
                .unwrap()
                .contains(&parse_address(address).unwrap())
        };
        assert!(holds("010.1.2.3/8", "10.9.9.9") && holds("::1", "0:0:0:0:0:0:0:1"));
        assert!(!holds("10.0.0.0/8", "11.0.0.0") && !holds("::/0", "10.0.0.1"));
        for id in [
            "localhost",
            "1.2.3",
            "1.2.3.4.5",
            "1.2.3.256",
            "1.2.3.4/33",
            "::ffff:1.2.3.4",
            "",
        ] {
            assert_eq!(parse_network(id), None, "{id}");
        }
    }

    #[test]
    fn a_mapped_peer_is_an_ipv4_peer() {
        assert_eq!(spell("::ffff:127.0.0.1".parse().unwrap()), "127.0.0.1");
        assert_eq!(spell("::1".parse().unwrap()), "0:0:0:0:0:0:0:1");
    }
}
