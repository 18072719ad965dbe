//! DIGEST-MD5 (RFC 2831), for authentication alone.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs::mem::{decode_latin1, encode_latin1_lossy, is_str_latin1};
use nom::branch::alt;
use nom::bytes::complete::{is_not, take_till, take_while};
use nom::character::complete::{anychar, char, multispace0, none_of};
use nom::combinator::all_consuming;
use nom::multi::many0;
use nom::sequence::{delimited, preceded, separated_pair, terminated};
use nom::{IResult, Parser};
use openssl::hash::{MessageDigest, hash};
use subtle::ConstantTimeEq;

use super::exchange::{Mechanism, SaslIdentity, SaslStep};

const MAX_TOKEN_BYTES: usize = 4096;
const FIRST_USE: &str = "00000001";

/// Passwords by user.
pub type Accounts = HashMap<String, String>;

#[derive(Clone, Copy)]
pub struct DigestService {
    pub protocol: &'static str,
    pub realm: &'static str,
}

impl DigestService {
    fn uri(self) -> String {
        format!("{}/{}", self.protocol, self.realm)
    }
}

pub struct DigestAcceptor {
    service: DigestService,
    accounts: Arc<Accounts>,
    nonce: Option<String>,
}

impl DigestAcceptor {
    pub fn new(service: DigestService, accounts: Arc<Accounts>) -> Self {
        Self {
            service,
            accounts,
            nonce: None,
        }
    }
}

impl Mechanism for DigestAcceptor {
    fn step(&mut self, token: &[u8]) -> anyhow::Result<SaslStep> {
        let realm = self.service.realm;
        let Some(nonce) = self.nonce.take() else {
            ensure!(token.is_empty(), "its first token is not DIGEST-MD5's");
            let nonce = self.nonce.insert(new_nonce()?);
            let challenge =
                format!("realm=\"{realm}\",nonce=\"{nonce}\",charset=utf-8,algorithm=md5-sess");
            return Ok(SaslStep::Send(challenge.into()));
        };
        let response = Directives::parse(token)?;
        let uri = response.get("digest-uri")?;
        ensure!(
            response.get("realm")? == realm
                && response.get("nonce")? == nonce
                && response.get("nc")? == FIRST_USE
                && response.find("qop").is_none_or(|it| it == "auth")
                && uri.eq_ignore_ascii_case(&self.service.uri()),
            "its response is not to our challenge"
        );
        let (user, acts_for) = (response.get("username")?, response.find("authzid"));
        let password = self.accounts.get(user);
        // An unknown user takes as long as a known one.
        let [expected, ours] = DigestInputs {
            account: [user, realm, password.unwrap_or(&nonce)],
            nonces: [&nonce, response.get("cnonce")?],
            acts_for,
            uri,
        }
        .proofs()?;
        let shown = response.get("response")?;
        let is_right = bool::from(expected.as_bytes().ct_eq(shown.as_bytes()));
        ensure!(
            is_right && password.is_some(),
            "the password for {user:?} is wrong"
        );
        let identity = SaslIdentity {
            name: user.into(),
            acts_for: acts_for.map(str::to_owned),
        };
        Ok(SaslStep::Done(
            Some(format!("rspauth={ours}").into()),
            identity,
        ))
    }
}

pub struct DigestInitiator {
    service: DigestService,
    user: String,
    password: String,
    state: InitiatorState,
}

enum InitiatorState {
    Silent,
    AwaitsChallenge,
    AwaitsProof(String),
}

impl DigestInitiator {
    pub fn new(service: DigestService, user: &str, password: &str) -> Self {
        Self {
            service,
            user: user.into(),
            password: password.into(),
            state: InitiatorState::Silent,
        }
    }
}

impl Mechanism for DigestInitiator {
    fn step(&mut self, token: &[u8]) -> anyhow::Result<SaslStep> {
        match &self.state {
            InitiatorState::Silent => {
                self.state = InitiatorState::AwaitsChallenge;
                Ok(SaslStep::Send(Vec::new()))
            }
            InitiatorState::AwaitsChallenge => {
                let challenge = Directives::parse(token)?;
                let (realm, nonce) = (self.service.realm, challenge.get("nonce")?);
                let (cnonce, uri) = (new_nonce()?, self.service.uri());
                let [ours, expected] = DigestInputs {
                    account: [&self.user, realm, &self.password],
                    nonces: [nonce, &cnonce],
                    acts_for: None,
                    uri: &uri,
                }
                .proofs()?;
                let [user, nonce] = [&self.user, nonce].map(quote);
                self.state = InitiatorState::AwaitsProof(expected);
                let response = format!(
                    "charset=utf-8,username={user},realm=\"{realm}\",nonce={nonce},nc={FIRST_USE},\
                     cnonce=\"{cnonce}\",digest-uri=\"{uri}\",response={ours},qop=auth"
                );
                Ok(SaslStep::Send(response.into()))
            }
            InitiatorState::AwaitsProof(expected) => {
                let answer = Directives::parse(token)?;
                let is_right = expected.as_bytes().ct_eq(answer.get("rspauth")?.as_bytes());
                ensure!(bool::from(is_right), "it does not know our password");
                Ok(SaslStep::Done(None, SaslIdentity::default()))
            }
        }
    }
}

struct DigestInputs<'a> {
    /// The user, the realm and the password.
    account: [&'a str; 3],
    /// The acceptor's nonce, then the initiator's.
    nonces: [&'a str; 2],
    acts_for: Option<&'a str>,
    uri: &'a str,
}

impl DigestInputs<'_> {
    /// The initiator's proof, and the acceptor's.
    fn proofs(&self) -> anyhow::Result<[String; 2]> {
        let md5 = |bytes: &[u8]| hash(MessageDigest::md5(), bytes);
        let hex = |bytes: &[u8]| md5(bytes).map(hex::encode);
        // Section 2.1.2.1 wants Latin-1 wherever that can spell the text.
        let account = self.account.map(|it| match is_str_latin1(it) {
            true => encode_latin1_lossy(it).into_owned(),
            false => it.into(),
        });
        let mut secret = md5(&account.join(&b':'))?.to_vec();
        for part in self.nonces.into_iter().chain(self.acts_for) {
            secret.extend(format!(":{part}").bytes());
        }
        let (secret, [nonce, cnonce]) = (hex(&secret)?, self.nonces);
        let proof = |method| {
            let target = hex(format!("{method}:{}", self.uri).as_bytes())?;
            hex(format!("{secret}:{nonce}:{FIRST_USE}:{cnonce}:auth:{target}").as_bytes())
        };
        Ok([proof("AUTHENTICATE")?, proof("")?])
    }
}

struct Directives(HashMap<String, String>);

impl Directives {
    fn parse(token: &[u8]) -> anyhow::Result<Self> {
        ensure!(token.len() <= MAX_TOKEN_BYTES, "its token is too long");
        // The RFC has Latin-1, unless the sender chooses UTF-8.
        let text = str::from_utf8(token).map_or_else(|_| decode_latin1(token), Into::into);
        let Ok((_, listed)) = all_consuming(many0(directive)).parse(text.trim()) else {
            bail!("its token is malformed");
        };
        let count = listed.len();
        let all = HashMap::from_iter(listed);
        ensure!(all.len() == count, "its token repeats a directive");
        Ok(Self(all))
    }

    fn find(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn get(&self, name: &str) -> anyhow::Result<&str> {
        (self.find(name)).with_context(|| format!("its token has no {name}"))
    }
}

fn directive(input: &str) -> IResult<&str, (String, String)> {
    let letter = alt((preceded(char('\\'), anychar), none_of("\"")));
    let quoted = delimited(char('"'), many0(letter), char('"')).map(String::from_iter);
    let bare = take_till(|it| it == ',').map(|it: &str| it.trim().to_owned());
    let name = is_not("=,").map(|it: &str| it.trim().to_ascii_lowercase());
    let pair = separated_pair(name, (char('='), multispace0), alt((quoted, bare)));
    terminated(
        pair,
        take_while(|it: char| it == ',' || it.is_ascii_whitespace()),
    )
    .parse(input)
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

fn new_nonce() -> anyhow::Result<String> {
    let mut bytes = [0; 30];
    openssl::rand::rand_bytes(&mut bytes)?;
    Ok(BASE64_STANDARD.encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proofs_are_those_of_the_rfcs_example() {
        let inputs = DigestInputs {
            account: ["chris", "elwood.innosoft.com", "secret"],
            nonces: ["OA6MG9tEQGm2hh", "OA6MHXh6VqTrRk"],
            acts_for: None,
            uri: "imap/elwood.innosoft.com",
        };
        let expected = [
            "d388dad90d4bbd760a152321f2143af7",
            "ea40f60335c427b5527b84dbabcdfffd",
        ];
        assert_eq!(inputs.proofs().unwrap(), expected);
    }

    #[test]
    fn only_the_right_password_passes_and_only_once() {
        let service = DigestService {
            protocol: "p",
            realm: "r",
        };
        let user = "a\"n,n\\é";
        let accounts = Arc::new(Accounts::from([(user.into(), "right".into())]));
        let token = |step| match step {
            Ok(SaslStep::Send(token) | SaslStep::Done(Some(token), _)) => token,
            _ => panic!("there is no token"),
        };
        for (name, password, passes) in [(user, "right", true), (user, "", false), ("b", "", false)]
        {
            let [mut acceptor, mut other] =
                [(); 2].map(|()| DigestAcceptor::new(service, accounts.clone()));
            let mut initiator = DigestInitiator::new(service, name, password);
            let challenge = token(acceptor.step(&token(initiator.step(&[]))));
            let response = token(initiator.step(&challenge));
            assert!(other.step(&[]).is_ok() && other.step(&response).is_err());
            let outcome = acceptor.step(&response);
            assert_eq!(outcome.is_ok(), passes);
            assert!(!passes || matches!(initiator.step(&token(outcome)), Ok(SaslStep::Done(..))));
        }
    }
}
