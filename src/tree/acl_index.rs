//! What a long ACL grants to one identity, found by binary search.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ipnet::IpNet;
use jute::{AclEntry, Permissions};

use super::ip;

#[derive(Debug)]
pub struct AclIndex {
    /// No other index in this process has this number, whatever its tree.
    pub serial: u64,
    pub anyone: Permissions,
    /// What all `sasl` entries grant together.
    pub all_sasl: Permissions,
    /// One entry's position for each user, in the order of scheme and id, with all that it may do.
    users: Vec<(u32, Permissions)>,
    ipv4: AddressRanges,
    ipv6: AddressRanges,
}

/// Ascending addresses, each with what is granted from there up to the next.
#[derive(Debug)]
struct AddressRanges(Vec<(u128, Permissions)>);

impl AclIndex {
    pub fn new(entries: &[AclEntry]) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (mut anyone, mut all_sasl) = (Permissions::NONE, Permissions::NONE);
        let (mut users, mut networks) = (Vec::new(), Vec::new());
        for (position, AclEntry { permissions, who }) in (0..).zip(entries) {
            match who.scheme() {
                "world" if who.id() == "anyone" => anyone |= *permissions,
                "ip" => networks.extend(ip::parse_network(who.id()).map(|it| (it, *permissions))),
                _ => users.push((position, *permissions)),
            }
            if who.scheme() == "sasl" {
                all_sasl |= *permissions;
            }
        }
        users.sort_unstable_by_key(|(position, _)| user_at(entries, *position));
        users.dedup_by(|(position, permissions), (kept, all)| {
            let is_repeated = user_at(entries, *position) == user_at(entries, *kept);
            if is_repeated {
                *all |= *permissions;
            }
            is_repeated
        });
        let (ipv4, ipv6) = networks.into_iter().partition(|it| it.0.addr().is_ipv4());
        Self {
            serial: MADE.fetch_add(1, Relaxed),
            anyone,
            all_sasl,
            users,
            ipv4: AddressRanges::new(ipv4),
            ipv6: AddressRanges::new(ipv6),
        }
    }

    /// `entries` are those that the index was made from.
    pub fn of_user(&self, entries: &[AclEntry], scheme: &str, id: &str) -> Permissions {
        let users = &self.users;
        let found = users.binary_search_by_key(&(scheme, id), |it| user_at(entries, it.0));
        found.map_or(Permissions::NONE, |index| users[index].1)
    }

    pub fn of_address(&self, address: IpAddr) -> Permissions {
        let AddressRanges(ranges) = match address {
            IpAddr::V4(_) => &self.ipv4,
            IpAddr::V6(_) => &self.ipv6,
        };
        ranges[ranges.partition_point(|(start, _)| *start <= number_of(address)) - 1].1
    }
}

impl AddressRanges {
    fn new(mut networks: Vec<(IpNet, Permissions)>) -> Self {
        // Networks nest or are apart. With the wider ones first, each lies within a single range.
        networks.sort_unstable_by_key(|(network, _)| network.prefix_len());
        let mut ranges = BTreeMap::from([(0, Permissions::NONE)]);
        for (network, permissions) in networks {
            let start = number_of(network.network());
            let (_, &around) = ranges.range(..=start).next_back().expect("0 is listed");
            if let Some(end) = number_of(network.broadcast()).checked_add(1) {
                ranges.entry(end).or_insert(around);
            }
            ranges.insert(start, around | permissions);
        }
        Self(ranges.into_iter().collect())
    }
}

fn user_at<'a>(entries: &'a [AclEntry], position: u32) -> (&'a str, &'a str) {
    let who = &entries[position as usize].who;
    (who.scheme(), who.id())
}

fn number_of(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
