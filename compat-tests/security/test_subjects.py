"""Stored ACLs match a subject byte for byte, so each must be spelled as Java spells it."""

import pytest
from cryptography import x509
from cryptography.x509.name import _ASN1Type as Encoding

from differential.deviations import as_utf8
from ensemble.client import create
from harness import JavaZooKeeper
from security.session import Session, x509_ids
from security.setups import secure_endpoint, start, with_tls
from wire.codes import Perm

CN, SERIAL, COUNTRY, ORGANIZATION, UNIT = (f"2.5.4.{arc}" for arc in (3, 5, 6, 10, 11))
EMAIL, DOMAIN, UID = "1.2.840.113549.1.9.1", *(f"0.9.2342.19200300.100.1.{n}" for n in (25, 1))

TEXTS = [
    *[f"a{char}b" for char in ",+\"\\<>;=#/'*@\t\n\r\0\x7f"],
    *["#a", " a", "a ", "  a  ", "a  b", " ", " #", "\ra\r", "a\\", "\\ ", "MiXed"],
    *["é", "e\u0301", "日本", "\U0001f600", "\xa0a"],
]
ENCODINGS = ["PrintableString", "IA5String", "T61String", "BMPString", "UniversalString"]
OTHER_TYPES = [*(f"2.5.4.{arc}" for arc in (4, 7, 8, 9, 12, 15, 17, 42, 46, 97)), "1.2.3.99999"]


def name(*parts):
    """Each part is the arguments of an attribute, or a list of them. The first is encoded first."""

    def attribute(oid, *rest):
        return x509.NameAttribute(x509.ObjectIdentifier(oid), *rest)

    lists = (part if isinstance(part, list) else [part] for part in parts)
    return x509.Name(
        [x509.RelativeDistinguishedName(attribute(*each) for each in part) for part in lists]
    )


EXAMPLE = name((COUNTRY, "US"), (ORGANIZATION, "Acme, Inc"), (CN, "host"), (EMAIL, "a@b.c"))
SUBJECTS = [
    EXAMPLE,
    *[name((CN, text)) for text in TEXTS],
    *[name((CN, "a b", Encoding[each])) for each in ENCODINGS],
    *[name((CN, "é", Encoding[each])) for each in ("T61String", "BMPString", "UniversalString")],
    name((CN, "12", Encoding.NumericString)),
    *[name((oid, "x")) for oid in OTHER_TYPES],
    name((DOMAIN, "test"), (DOMAIN, "example"), (UID, "ada"), (SERIAL, "42")),
    name((EMAIL, "a@b.c", Encoding.UTF8String)),
    name((UNIT, "one"), (UNIT, "two"), (CN, "x"), (CN, "y")),
    name((ORGANIZATION, "o"), [(UID, "ada"), (CN, "Ada Lovelace"), (UNIT, "x"), (EMAIL, "a@b.c")]),
    name([(UNIT, "a"), (CN, "longer")]),
    name((UNIT, ""), (CN, "x")),
    name((UNIT, "x" * 300), ("1.2.3", "y" * 300)),
    name(),
]
ACL_IDS = [
    *["CN=a", "cn=a", "CN=a, O=b", "CN=a;O=b", "CN=a+O=b", 'CN="a,b"', "CN=a\\,b", "CN=", ""],
    *[
        "EMAILADDRESS=a@b.c",
        "1.2.3=#0c0161",
        "OID.1.2.3=a",
        "a",
        "CN=a,",
        "CN=a,b",
        "NOSUCH=a",
        "=a",
    ],
]


def test_an_example(tls_server, pki):
    assert x509_ids(secure_endpoint(tls_server()), pki.tls(pki.issue(EXAMPLE))) == [
        r"1.2.840.113549.1.9.1=#16056140622e63,CN=host,O=Acme\, Inc,C=US"
    ]


@pytest.mark.long
@pytest.mark.xdist_group("subjects")
class TestBesideJava:
    @pytest.fixture(scope="class")
    @staticmethod
    def endpoints(module_servers, kind, pki):
        both = [with_tls(module_servers.create(each), pki) for each in (kind, JavaZooKeeper)]
        return [secure_endpoint(start(server)) for server in both]

    def test_subjects_are_spelled_alike(self, endpoints, pki):
        clients = [pki.tls(pki.issue(subject, ["client.test"])) for subject in SUBJECTS]
        ours, javas = ([x509_ids(at, client) for client in clients] for at in endpoints)
        assert all(javas)
        # Java sends a character above U+FFFF as two surrogates.
        assert [as_utf8(each) for [each] in ours] == [as_utf8(each) for [each] in javas]

    def test_the_same_ids_are_valid_in_an_acl(self, endpoints, pki):
        def errors(endpoint):
            with Session(endpoint, pki.tls(pki.ada)) as session:
                return {
                    each: session.error_of(create(f"/{number}", acl=[(Perm.ALL, "x509", each)]))
                    for number, each in enumerate(ACL_IDS)
                }

        ours, javas = map(errors, endpoints)
        assert ours == javas
