//! ACL checks against the plain rule: some entry names some identity.

use jute::{AclEntry, Identity, Permissions};
use rand::prelude::*;

use super::*;
use crate::config::RequestRules;
use crate::tree::acl_table::AclTable;

const SASL: &str = "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider";

fn names(rules: &RequestRules, who: &Identity, held: &Identity) -> bool {
    let is_provided = who.scheme() == held.scheme() && rules.schemes.provides(who.scheme());
    match who.scheme() {
        _ if !is_provided => false,
        "ip" => (ip::parse_network(who.id()).zip(ip::parse_address(held.id())))
            .is_some_and(|(network, address)| network.contains(&address)),
        "sasl" if held.id() == "super" => true,
        "sasl" if rules.schemes.any_sasl_user.as_deref() == Some(who.id()) => true,
        _ => who.id() == held.id(),
    }
}

/// The addresses lie close together, and at both ends of their ranges.
fn any_identity(rng: &mut StdRng, is_entry: bool) -> Identity<'static> {
    let (low, is_v4) = (rng.random_range(0..16), rng.random());
    let address = match (is_v4, rng.random()) {
        (true, true) => format!("0.0.0.{low}"),
        (true, false) => format!("255.255.255.{}", 240 + low),
        (false, true) => format!("::{low:x}"),
        (false, false) => format!("ffff:ffff:ffff:ffff:ffff:ffff:ffff:fff{low:x}"),
    };
    let most_bits = if is_v4 { 32 } else { 128 };
    let fewer_bits = *[0, 0, 0, 1, 1, 2, 3, 4, most_bits].choose(rng).unwrap();
    match rng.random_range(0..200) {
        0 => Identity::ANYONE,
        1 => Identity::new("world", "nobody"),
        2 => Identity::new("ip", "malformed"),
        3..6 => Identity::new("sasl", *["super", "all"].choose(rng).unwrap()),
        6..80 if is_entry => Identity::new("ip", format!("{address}/{}", most_bits - fewer_bits)),
        6..30 => Identity::new("ip", address),
        _ => {
            let scheme = *["digest", "sasl", "x509", "other"].choose(rng).unwrap();
            Identity::new(scheme, format!("user{}:hash", rng.random_range(0..99)))
        }
    }
}

#[test]
fn checks_match_the_plain_rule_for_any_number_of_entries_and_identities() {
    let (rng, mut decisions) = (&mut StdRng::seed_from_u64(1), [0; 2]);
    for settings in [
        "",
        SASL,
        &format!("{SASL}\nzookeeper.letAnySaslUserDoX=all"),
    ] {
        let (rules, table) = (&Config::for_tests(settings).rules, AclTable::new());
        let sizes = [1, 1, 2, 5, 12, 30, 100];
        let acls = Vec::from_iter(sizes.repeat(10).into_iter().map(|size| {
            let entry = |_| AclEntry {
                permissions: Permissions(1 << rng.random_range(0..5)),
                who: any_identity(rng, true),
            };
            table.intern(&Vec::from_iter((0..size).map(entry)))
        }));
        for size in sizes.repeat(4) {
            let held = Vec::from_iter((0..size).map(|_| any_identity(rng, false)));
            let credentials = Credentials::new(held.clone());
            for (acl, bit) in acls
                .iter()
                .flat_map(|acl| (0..5).map(move |bit| (acl, bit)))
            {
                let wanted = Permissions(1 << bit);
                let expected = acl.entries().iter().any(|AclEntry { permissions, who }| {
                    permissions.intersects(wanted)
                        && (*who == Identity::ANYONE || held.iter().any(|it| names(rules, who, it)))
                });
                let is_allowed = credentials.check_acl(rules, acl, wanted).is_ok();
                assert_eq!(is_allowed, expected, "{wanted:?} in {acl:?} for {held:?}");
                decisions[usize::from(expected)] += 1;
            }
        }
    }
    assert!(decisions.iter().all(|it| *it > 3000), "{decisions:?}");
}

#[test]
fn a_new_identity_overrides_a_remembered_refusal() {
    let rules = &Config::for_tests("").rules;
    let with_users = |numbers: std::ops::Range<u32>, credentials: &mut Credentials| {
        for password in numbers.map(|number| format!("user{number}:secret")) {
            let added = credentials.authenticate(rules, "digest", Some(password.as_bytes()));
            added.unwrap();
        }
    };
    let (mut owners, mut caller) = Default::default();
    with_users(0..50, &mut owners);
    let entry = |who: &Identity<'static>| AclEntry {
        permissions: Permissions::READ,
        who: who.clone(),
    };
    let acl = AclTable::new().intern(&Vec::from_iter(owners.identities().iter().map(entry)));

    with_users(50..100, &mut caller);
    assert!(caller.check_acl(rules, &acl, Permissions::READ).is_err());
    with_users(49..50, &mut caller);
    assert!(caller.check_acl(rules, &acl, Permissions::READ).is_ok());
    let shown = caller.visible_acl(rules, &acl);
    let shown = <Vec<AclEntry> as jute::Decode>::decode(&shown).unwrap();
    assert!(shown.len() == 50 && shown.iter().all(|it| it.who.id().ends_with(":x")));
}
