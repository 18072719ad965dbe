//! Bytes, as each thing that TLS and SASL have us parse.

use jute::{AUTH_MAGIC, AuthPacket, AuthStatus, Decode, Encode};
use openssl::asn1::Asn1Time;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{Id, PKey};
use openssl::x509::extension::BasicConstraints;
use openssl::x509::{X509, X509Name};

use ironkeeper::auth::jaas;
use ironkeeper::auth::sasl::auth_to_local::AuthToLocal;
use ironkeeper::auth::sasl::digest::{Accounts, DigestAcceptor, DigestInitiator, DigestService};
use ironkeeper::auth::sasl::exchange::{Mechanism, SaslStep};
use ironkeeper::auth::tls::fields::CertificateFields;
use ironkeeper::auth::tls::{jks, subject};
use ironkeeper::tree::ids;

const SERVICE: DigestService = DigestService {
    protocol: "p",
    realm: "r",
};

pub fn run(input: &[u8]) -> Option<()> {
    let text = String::from_utf8_lossy(input);
    let results = [
        jaas::parse(input).is_ok(),
        AuthPacket::decode(input).is_ok(),
        ids::is_distinguished_name(&text),
        CertificateFields::parse(input).is_ok(),
        check_subject(input),
        check_store(input),
        check_rules(&text),
        check_digest(input),
    ];
    results.contains(&true).then_some(())
}

/// What we spell must be usable in an ACL.
fn check_subject(input: &[u8]) -> bool {
    let Ok(name) = subject::spell(input) else {
        return false;
    };
    let has_empty_component = name.split(',').any(str::is_empty);
    assert!(
        has_empty_component || ids::is_distinguished_name(&name),
        "{name:?}"
    );
    true
}

fn check_store(input: &[u8]) -> bool {
    let _ = jks::recover_key(input, "secret");
    assert!(jks::read(input, "secret").is_err(), "a checksum is forged");
    jks::read(input, "").is_ok()
}

fn check_rules(text: &str) -> bool {
    let (rules, principal) = text.split_once('\n').unwrap_or((text, "a/b@C"));
    AuthToLocal::parse(rules).is_ok_and(|names| names.id_of(principal).is_ok())
}

fn check_digest(input: &[u8]) -> bool {
    let mut acceptor =
        DigestAcceptor::new(SERVICE, Accounts::from([("u".into(), "w".into())]).into());
    let mut initiator = DigestInitiator::new(SERVICE, "u", "w");
    let Ok(SaslStep::Send(challenge)) = acceptor.step(&[]) else {
        panic!("there is no challenge");
    };
    // With our own nonce a response gets as far as its proof.
    let response = [challenge.as_slice(), b",", input].concat();
    let fault = acceptor.step(&response).err().expect("a proof is forged");
    let is_challenge = initiator.step(&[]).is_ok() && initiator.step(input).is_ok();
    is_challenge || fault.to_string().contains("password")
}

fn certificate() -> Result<Vec<u8>, ErrorStack> {
    let key = PKey::private_key_from_raw_bytes(&[1; 32], Id::ED25519)?;
    let (mut draft, time) = (X509::builder()?, Asn1Time::from_unix(0)?);
    draft.set_pubkey(&key)?;
    draft.set_not_before(&time)?;
    draft.set_not_after(&time)?;
    draft.append_extension(BasicConstraints::new().critical().ca().pathlen(1).build()?)?;
    draft.sign(&key, MessageDigest::null())?;
    draft.build().to_der()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut name = X509Name::builder().unwrap();
    for (key, value) in [("O", "A, b"), ("emailAddress", "a@b.c")] {
        name.append_entry_by_text(key, value).unwrap();
    }
    let packet = AuthPacket {
        magic: AUTH_MAGIC,
        status: AuthStatus::IN_PROGRESS,
        token: Some(b"token"),
    };
    let key_entry = b"\0\0\0\x01\0\x01a12345678\0\0\0\x01k\0\0\0\x01\0\x01X\0\0\0\x01c";
    vec![
        "Server { a.B required /* c */ user_a=\"b\\\"\" d=e; }; // f".into(),
        "RULE:[2:$1@$0](a.*)s/@(.*)/$1/g DEFAULT\na/b@C".into(),
        r#"nonce="a\"b",charset=utf-8"#.into(),
        r#"username="u",nc=00000001,cnonce="c",digest-uri="p/r",response=0,authzid="u""#.into(),
        name.build().to_der().unwrap(),
        certificate().unwrap(),
        packet.to_bytes(),
        [jks::MAGIC, b"\0\0\0\x02\0\0\0\x01", key_entry, &[0; 20]].concat(),
    ]
}
