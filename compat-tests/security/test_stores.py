"""Key stores and trust stores in each format, from each tool."""

import pytest
from cryptography import x509

from security.pki import THIS_HOST, rsa_key
from security.session import presented, x509_ids
from security.setups import secure_endpoint, start, stores, with_tls
from security.stores import (
    LEGACY_KEYTOOL,
    PASSWORD,
    encrypted_pem,
    keytool,
    keytool_key_store,
    keytool_trust_store,
    openssl,
    openssl_pkcs12,
    store,
)

long = pytest.mark.long
KEYTOOL_FORMATS = [
    pytest.param("store.jks", ["JKS"], marks=long, id="jks"),
    pytest.param("store.p12", ["PKCS12"], marks=long, id="pkcs12"),
    pytest.param("store.p12", ["PKCS12", LEGACY_KEYTOOL], marks=long, id="legacy_pkcs12"),
    # Since Java 9 keytool writes PKCS12, whatever the file is called, and Java reads either.
    pytest.param("store.jks", ["PKCS12"], marks=long, id="pkcs12_named_jks"),
    pytest.param("store.p12", ["JKS"], marks=long, id="jks_named_p12"),
]


@pytest.fixture(scope="module")
def own(pki):
    """Clients can check it only if the server sends the whole chain."""
    intermediate = pki.issue("CN=Intermediate", is_authority=True)
    return pki.make("CN=server", intermediate, THIS_HOST, key=rsa_key())


@pytest.fixture
def assert_presents(tls_server, pki, own):
    def assert_presents(settings):
        endpoint = secure_endpoint(tls_server(settings))
        assert presented(endpoint, pki.tls(pki.ada)) == own.der
        assert x509_ids(endpoint, pki.tls(pki.ada))

    return assert_presents


def test_pem_with_text_between_its_parts_and_windows_line_ends(assert_presents, own, tmp_path):
    source, file = openssl_pkcs12(tmp_path / "source.p12", own), tmp_path / "store.pem"
    text = openssl("pkcs12", "-in", source, "-passin", f"pass:{PASSWORD}", "-nodes")
    file.write_bytes(text.replace(b"\n", b"\r\n"))
    assert_presents(store("ssl.keyStore", file, None))


@pytest.mark.parametrize(
    "cipher",
    [
        # Java 17 cannot read OpenSSL's default.
        pytest.param("-v2 aes-256-cbc", marks=pytest.mark.ours_only),
        "-v1 PBE-SHA1-3DES",
        "-v1 PBE-MD5-DES -provider legacy -provider default",
    ],
)
def test_pem_with_an_encrypted_key(assert_presents, own, tmp_path, cipher):
    file = encrypted_pem(tmp_path / "store.pem", own, *cipher.split())
    assert_presents(store("ssl.keyStore", file))


@pytest.mark.parametrize("options", ["", "-legacy", "-name alias -certpbe NONE"])
def test_a_key_store_from_openssl(assert_presents, own, tmp_path, options):
    file = openssl_pkcs12(tmp_path / "store.p12", own, *options.split())
    assert_presents(store("ssl.keyStore", file))


def test_a_key_store_without_a_password(assert_presents, own, tmp_path):
    file = openssl_pkcs12(tmp_path / "store.p12", own, password="")
    assert_presents(store("ssl.keyStore", file, None))


@pytest.mark.parametrize(("name", "options"), KEYTOOL_FORMATS)
def test_stores_from_keytool(tls_server, pki, own, tmp_path, name, options):
    keys = keytool_key_store(tmp_path / name, own, *options)
    trust, other = tmp_path / f"trust-{name}", pki.make("CN=Other", None, is_authority=True)
    for authority in (other, pki.authority):
        keytool_trust_store(trust, authority, *options)
    server = tls_server(store("ssl.keyStore", keys) | store("ssl.trustStore", trust))
    endpoint = secure_endpoint(server)
    assert presented(endpoint, pki.tls(pki.ada)) == own.der
    clients = [pki.ada, pki.make("CN=x", other), pki.foreigner]
    assert [bool(x509_ids(endpoint, pki.tls(each))) for each in clients] == [True, True, False]


@long
@pytest.mark.parametrize("kind_of_store", ["JKS", "PKCS12"])
def test_one_store_with_a_generated_key_and_a_trusted_authority(
    tls_server, pki, tmp_path, kind_of_store
):
    """The recipe of ZooKeeper's guide, with both stores in one file."""
    file = tmp_path / "store"
    place = ["-keystore", file, "-storetype", kind_of_store, "-storepass", PASSWORD]
    keytool_trust_store(file, pki.authority, kind_of_store)
    keytool("-genkeypair", "-keyalg", "RSA", "-dname", "CN=made", "-keypass", PASSWORD, *place)
    certificate = keytool("-exportcert", *place)
    settings = {}
    for key in ("ssl.keyStore", "ssl.trustStore"):
        settings |= store(key, file) | {f"{key}.type": kind_of_store.lower()}
    endpoint, client = secure_endpoint(tls_server(settings)), pki.tls(pki.ada)
    client.load_verify_locations(cadata=certificate)
    made = x509.load_der_x509_certificate(presented(endpoint, client))
    assert made.subject.rfc4514_string() == "CN=made"
    assert x509_ids(endpoint, client) == ["CN=ada,O=Acme"]


@long
@pytest.mark.parametrize(("name", "store_type"), [("both.jks", "JKS"), ("both.p12", "PKCS12")])
@pytest.mark.parametrize("is_listed", [True, False])
def test_the_issuer_of_a_stores_key_is_trusted_only_if_it_is_an_entry_too(
    tls_server, pki, tmp_path, name, store_type, is_listed
):
    rooted = pki.issue("CN=server", THIS_HOST)
    rooted = pki.keep(rooted.key, rooted.certificate, pki.authority.certificate)
    file = keytool_key_store(tmp_path / name, rooted, store_type)
    keytool_trust_store(file, pki.authority if is_listed else pki.foreign_authority, store_type)
    server = tls_server(store("ssl.keyStore", file) | store("ssl.trustStore", file))
    taken = [x509_ids(secure_endpoint(server), pki.tls(it)) for it in (pki.ada, pki.foreigner)]
    assert list(map(bool, taken)) == [is_listed, not is_listed]


@pytest.mark.ours_only
@pytest.mark.parametrize("options", [[], ["-legacy"]])
def test_a_trust_store_from_openssl(tls_server, pki, tmp_path, options):
    """Java overlooks these certificates, which lack keytool's mark of trust."""
    file = openssl_pkcs12(tmp_path / "trust.p12", pki.authority, "-nokeys", *options)
    endpoint = secure_endpoint(tls_server(store("ssl.trustStore", file)))
    assert x509_ids(endpoint, pki.tls(pki.ada)) and not x509_ids(endpoint, pki.tls(pki.foreigner))


def test_the_type_outranks_the_suffix_and_a_password_file_the_password(
    assert_presents, own, tmp_path
):
    password_file = tmp_path / "password"
    password_file.write_text(f"{PASSWORD}\n")
    settings = store("ssl.keyStore", openssl_pkcs12(tmp_path / "store.pem", own), "wrong")
    assert_presents(
        settings | {"ssl.keyStore.type": "pkcs12", "ssl.keyStore.passwordPath": password_file}
    )


def test_stores_may_be_named_by_flags(servers, kind, pki, own):
    flags = {f"zookeeper.{key}": value for key, value in stores("ssl", pki, own).items()}
    server = with_tls(
        servers.create(kind, properties=flags), pki, dict.fromkeys(stores("ssl", pki))
    )
    assert presented(secure_endpoint(start(server)), pki.tls(pki.ada)) == own.der
