//! A host in a server line: a name, or an IP address without brackets.

use std::net::{IpAddr, Ipv6Addr};

pub const ANY_HOST: &str = "0.0.0.0";

pub fn is_wildcard(host: &str) -> bool {
    host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

/// Whether the host means "this machine" on every machine.
pub fn is_local(host: &str) -> bool {
    match host.parse::<IpAddr>() {
        Ok(ip) => ip.is_loopback() || ip.is_unspecified(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}

/// Splits `host:rest` or `[IPv6]:rest`. A host holds nothing that means something in a properties
/// file or a log line, and an IP address gets one spelling.
pub fn split(text: &str) -> Option<(String, &str)> {
    let (host, rest) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once("]:"),
        None => text.split_once(':'),
    }?;
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || ".-_:%".contains(letter);
    let host = match host.parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().to_string(),
        Err(_) if !host.is_empty() && host.chars().all(is_plain) => host.to_owned(),
        Err(_) => return None,
    };
    Some((host, rest))
}

/// Java abbreviates no IPv6 address.
pub fn spell_ipv6(address: Ipv6Addr) -> String {
    address.segments().map(|part| format!("{part:x}")).join(":")
}

pub fn as_in_java(host: &str) -> String {
    host.parse().map_or_else(|_| host.to_owned(), spell_ipv6)
}

/// The host as Java writes it before a port.
pub fn spell(host: &str) -> String {
    match host.contains(':') {
        true => format!("[{}]", as_in_java(host)),
        false => host.to_owned(),
    }
}
