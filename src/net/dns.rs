//! Names and addresses. The answers for the ensemble's members outlast an outage of DNS.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock};

use super::lookups::Lookups;
use crate::config::IpVersions;

/// These tables serve the whole process, like the system's resolver behind them.
static ADDRESSES: LazyLock<Arc<Lookups<String, Vec<SocketAddr>>>> =
    LazyLock::new(|| Lookups::new(|host: &String| look_up_addresses(host)));
static NAMES: LazyLock<Arc<Lookups<IpAddr, String>>> = LazyLock::new(|| Lookups::new(look_up_name));

fn look_up_addresses(host: &str) -> io::Result<Vec<SocketAddr>> {
    Ok((host, 0).to_socket_addrs()?.collect())
}

/// Whoever has an address can give it any name, so the name must lead back to it.
fn look_up_name(address: &IpAddr) -> io::Result<String> {
    let name = dns_lookup::lookup_addr(address).map_err(io::Error::from)?;
    let leads_back = look_up_addresses(&name)?
        .iter()
        .any(|it| it.ip() == *address);
    leads_back
        .then_some(name)
        .ok_or(io::ErrorKind::NotFound.into())
}

/// Gives at least one address, the preferred first.
pub async fn resolve(host: &str, port: u16, versions: IpVersions) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse() {
        return Ok(vec![SocketAddr::new(ip, port)]);
    }
    let mut addresses = versions.order(ADDRESSES.get(&host.to_owned()).await?)?;
    addresses.iter_mut().for_each(|it| it.set_port(port));
    Ok(addresses)
}

pub async fn name_of(address: IpAddr) -> Option<String> {
    NAMES.get(&address).await.ok()
}

/// The name of a host's first address, or else the host as it is.
pub async fn canonical_name(host: &str) -> String {
    let name = async {
        let addresses = resolve(host, 0, IpVersions::default()).await.ok()?;
        name_of(addresses[0].ip()).await
    };
    name.await.unwrap_or_else(|| host.to_owned())
}

/// Looks the members' hosts up ahead of need, and keeps the answers in place of earlier hosts'.
/// `with_names` does the same for the names of their addresses.
pub async fn keep(hosts: &[String], with_names: bool) {
    let names = hosts.iter().filter(|it| it.parse::<IpAddr>().is_err());
    ADDRESSES.keep(names.cloned().collect());
    if with_names {
        // An address that comes later gets its name in the next round.
        let resolved = ADDRESSES.kept_answers().await.into_iter().flatten();
        let written = hosts.iter().filter_map(|it| it.parse().ok());
        NAMES.keep(BTreeSet::from_iter(
            resolved.map(|it| it.ip()).chain(written),
        ));
    }
}
