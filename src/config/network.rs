//! Addresses and networks as operators write them.

use std::net::IpAddr;

use ipnet::IpNet;

const MAPPED_PREFIX_BITS: u8 = 96;

/// An address stands for the network of that one address.
pub fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    let address = text.parse::<IpAddr>().map(IpNet::from);
    let network = address.or_else(|_| text.parse::<IpNet>());
    let network = network.or(Err(
        "expected an IP address with no port, or a network such as 10.1.2.0/24",
    ))?;
    // Connections are known by the IPv4 form of a mapped address.
    let mapped = match (network.addr(), network.addr().to_canonical()) {
        (IpAddr::V6(_), address @ IpAddr::V4(_)) => {
            let prefix = network.prefix_len().checked_sub(MAPPED_PREFIX_BITS);
            prefix.and_then(|it| IpNet::new(address, it).ok())
        }
        _ => None,
    };
    Ok(mapped.unwrap_or(network).trunc())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mapped_address_or_network_is_the_ipv4_one() {
        let parse = |text| super::parse_network(text).unwrap().to_string();
        assert_eq!(parse("::ffff:10.1.2.3"), "10.1.2.3/32");
        assert_eq!(parse("::ffff:10.1.2.3/120"), "10.1.2.0/24");
        assert_eq!(parse("fd00::1/64"), "fd00::/64");
    }
}
