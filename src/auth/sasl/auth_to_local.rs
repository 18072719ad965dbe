//! From a Kerberos principal to a `sasl` id, by `security.auth_to_local`.

use std::sync::LazyLock;

use anyhow::{Context, ensure};
use regex_lite::{Captures, Regex};

use crate::tree::ids::Principal;

static RULE: LazyLock<Regex> = LazyLock::new(|| {
    let rule = r"^(?:DEFAULT|RULE:\[(?<parts>\d+):(?<format>[^\]]*)\](?:\((?<filter>[^)]*)\))?(?:s/(?<from>[^/]*)/(?<to>[^/]*)/(?<all>g)?)?)\s*";
    Regex::new(rule).expect("it is valid")
});
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$(\d*)").expect("it is valid"));

pub struct AuthToLocal {
    rules: Vec<MappingRule>,
    pub local_realm: String,
    pub remove_host: bool,
    pub remove_realm: bool,
}

enum MappingRule {
    Default,
    Custom {
        parts: usize,
        format: String,
        filter: Option<Regex>,
        /// A pattern, its replacement, and how many matches to replace. 0 is all.
        substitution: Option<(Regex, String, usize)>,
    },
}

impl AuthToLocal {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let (mut rest, mut rules) = (text.trim(), Vec::new());
        while !rest.is_empty() {
            let found = RULE.captures(rest);
            let found = found.with_context(|| format!("no rule begins at {rest:?}"))?;
            rules.push(MappingRule::read(&found).with_context(|| format!("{:?}", &found[0]))?);
            rest = &rest[found[0].len()..];
        }
        Ok(Self {
            rules,
            local_realm: String::new(),
            remove_host: false,
            remove_realm: false,
        })
    }

    pub fn id_of(&self, name: &str) -> anyhow::Result<String> {
        let principal = Principal::parse(name).with_context(|| format!("{name:?} is malformed"))?;
        let Principal { user, host, realm } = principal;
        let Some(realm) = realm else {
            return Ok(name.into());
        };
        let parameters = Vec::from_iter([realm, user].into_iter().chain(host));
        let mut results = self
            .rules
            .iter()
            .filter_map(|it| it.apply(&parameters, &self.local_realm));
        let id = results.next().filter(|it| !it.contains(['/', '@']));
        let mut id =
            id.with_context(|| format!("no auth_to_local rule gives {name:?} a short name"))?;
        id.extend(
            host.filter(|_| !self.remove_host)
                .map(|it| format!("/{it}")),
        );
        id.extend((!self.remove_realm).then(|| format!("@{realm}")));
        Ok(id)
    }
}

impl MappingRule {
    fn read(found: &Captures) -> anyhow::Result<Self> {
        let part = |name| found.name(name).map(|it| it.as_str());
        let Some(parts) = part("parts") else {
            return Ok(Self::Default);
        };
        let (parts, format) = (parts.parse()?, found["format"].to_owned());
        let is_known = |it: Captures| it[1].parse().is_ok_and(|index: usize| index <= parts);
        ensure!(
            PARAMETER.captures_iter(&format).all(is_known),
            "it has only the parameters $0 to ${parts}"
        );
        let substitution = |from| {
            // In Java a group's number ends at the first character that is no digit.
            let to = PARAMETER
                .replace_all(&found["to"], "$${$1}")
                .replace('\\', "");
            Regex::new(from).map(|from| (from, to, part("all").map_or(1, |_| 0)))
        };
        let whole = |filter| Regex::new(&format!("^(?:{filter})$"));
        Ok(Self::Custom {
            parts,
            format,
            filter: part("filter").map(whole).transpose()?,
            substitution: part("from").map(substitution).transpose()?,
        })
    }

    /// The realm is parameter 0, and the principal's parts follow it.
    fn apply(&self, parameters: &[&str], local_realm: &str) -> Option<String> {
        let Self::Custom {
            parts,
            format,
            filter,
            substitution,
        } = self
        else {
            return (parameters[0] == local_realm).then(|| parameters[1].into());
        };
        if *parts != parameters.len() - 1 {
            return None;
        }
        let parameter = |it: &Captures| parameters[it[1].parse::<usize>().expect("it was checked")];
        let base = PARAMETER.replace_all(format, parameter);
        if filter.as_ref().is_some_and(|it| !it.is_match(&base)) {
            return None;
        }
        Some(match substitution {
            Some((from, to, limit)) => from.replacen(&base, *limit, to).into(),
            None => base.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_fits_decides() {
        let rules = r"RULE:[2:$1@$0](zk.*@FAR)s/@.*// RULE:[1:$1;$0](.*;FAR)s/(a)|;FAR/$1x/g
            RULE:[1:$1@$0](.*@ODD) DEFAULT";
        let mut names = AuthToLocal::parse(rules).unwrap();
        names.local_realm = "NEAR".into();
        for (name, id) in [
            ("zk1/host@FAR", Some("zk1/host@FAR")),
            ("anna@FAR", Some("axnnaxx@FAR")),
            ("bob/host@NEAR", Some("bob/host@NEAR")),
            ("bob/host@FAR", None),
            ("bob@ODD", None),
            ("a/b/c@NEAR", None),
            ("no/realm", Some("no/realm")),
        ] {
            assert_eq!(names.id_of(name).ok().as_deref(), id, "{name}");
        }
        (names.remove_host, names.remove_realm) = (true, true);
        assert_eq!(names.id_of("zk1/host@FAR").unwrap(), "zk1");
    }

    #[test]
    fn a_rule_that_cannot_be_followed_is_refused() {
        for rule in [
            "RULE:[1:$2]",
            "RULE:[1:$]",
            "RULE:[1:$1]([)",
            "RULE:[1:$1]s/a/b/L",
            "x",
        ] {
            assert!(AuthToLocal::parse(rule).is_err(), "{rule}");
        }
    }
}
