"""Certificate chains of every shape, each with the verdict that a server must give."""

from dataclasses import dataclass, replace
from enum import Flag, auto
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID as Usage

from security.pki import EXPIRED, NOT_YET_VALID, Identity, Key, Pki, rsa_key
from security.stores import openssl


class Accepted(Flag):
    """In which roles of the handshake the chain's owner is accepted."""

    NEVER = 0
    AS_CLIENT = auto()
    AS_SERVER = auto()
    ALWAYS = AS_CLIENT | AS_SERVER


NEVER, ALWAYS = Accepted.NEVER, Accepted.ALWAYS
UNKNOWN = x509.UnrecognizedExtension(x509.ObjectIdentifier("2.999.1"), b"\x05\x00")
LONG_NUMBERS = [
    x509.UnrecognizedExtension(x509.ObjectIdentifier(it), b"\x05\x00")
    for it in (f"2.25.{2**127}", "1.3.6.1.4.1.16384.1")
]
POLICY = x509.ObjectIdentifier("2.999.2")
PSS = ("-sigopt", "rsa_padding_mode:pss", "-sigopt", "rsa_pss_saltlen:digest")
ONLY_TEAM = x509.NameConstraints([x509.DNSName("team.test")], None)


@dataclass(frozen=True)
class Case:
    identity: Identity
    taken: Accepted
    by_java: Accepted


class Chains:
    """One trust store, of `anchors`, serves for all the `cases`."""

    def __init__(self, pki: Pki) -> None:
        self.pki = pki
        self.anchors = [pki.authority]
        self.cases: dict[str, Case] = {}
        self.add_trusted_leaves()
        self.add_anchors()
        self.add_intermediates()
        self.add_orders()
        self.add_leaves()
        self.add_algorithms()
        self.add_constraints()

    def add(
        self, name: str, taken: Accepted, owner: Identity, by_java: Accepted | None = None
    ) -> None:
        self.cases[name] = Case(owner, taken, taken if by_java is None else by_java)

    def trusted(self, anchor: Identity) -> Identity:
        self.anchors.append(anchor)
        return anchor

    def root(self, **options: Any) -> Identity:
        name = f"CN=Root {len(self.anchors)}"
        return self.trusted(self.pki.make(name, None, **{"is_authority": True} | options))

    def link(self, issuer: Identity | None = None, **options: Any) -> Identity:
        issuer = issuer or self.pki.authority
        name = f"CN=Link {x509.random_serial_number()}"
        return self.pki.make(name, issuer, **{"is_authority": True} | options)

    def leaf(self, issuer: Identity | None = None, **options: Any) -> Identity:
        return self.pki.make("CN=a leaf", issuer or self.pki.authority, **options)

    def showing(self, owner: Identity, *others: Identity) -> Identity:
        return self.pki.keep(owner.key, owner.certificate, *(it.certificate for it in others))

    def version_1(self, name: str, issuer: Identity | None) -> Identity:
        """OpenSSL makes that version where there is no extension."""
        return signed_again(self.pki, self.pki.make(name, None, is_authority=None), issuer)

    def add_trusted_leaves(self) -> None:
        """All have one subject, as when one command has made the certificate of each member."""
        for name, options in {
            "plain": {},
            "without basicConstraints": {"is_authority": None},
            "expired": {"days": EXPIRED},
            "not yet valid": {"days": NOT_YET_VALID},
            "for another use": {"usage": Usage.CODE_SIGNING},
            "with an unknown critical extension": {"critical": [UNKNOWN]},
        }.items():
            own = self.trusted(self.pki.make("CN=member", None, **options))
            self.add(f"in the store, {name}", ALWAYS, own)
        foreign = self.leaf(self.pki.foreign_authority, days=EXPIRED)
        self.add("in the store, from a foreign authority", ALWAYS, self.trusted(foreign))
        self.add("a namesake of one in the store", NEVER, self.pki.make("CN=member", None))
        renewed = self.pki.make(
            "CN=member", None, key=self.cases["in the store, plain"].identity.key
        )
        self.add("the name and key of one in the store", NEVER, renewed)

    def add_anchors(self) -> None:
        for name, taken, options in [
            ("expired", ALWAYS, {"days": EXPIRED}),
            ("not yet valid", ALWAYS, {"days": NOT_YET_VALID}),
            ("for another use", ALWAYS, {"usage": Usage.CODE_SIGNING}),
            ("with an unknown critical extension", ALWAYS, {"critical": [UNKNOWN]}),
            ("that is no authority", NEVER, {"is_authority": False}),
            ("without basicConstraints", NEVER, {"is_authority": None}),
            ("with keyCertSign alone", NEVER, {"is_authority": None, "critical": [SIGNS_OTHERS]}),
            ("without keyCertSign", NEVER, {"critical": [SIGNS]}),
        ]:
            self.add(f"anchor {name}", taken, self.leaf(self.root(**options)))
        self.add("anchor with pathlen 0", ALWAYS, self.leaf(self.link(self.root(path_length=0))))
        middle = self.trusted(self.link(self.pki.foreign_authority, days=EXPIRED))
        self.add("anchor that is an expired intermediate", ALWAYS, self.leaf(middle))
        self.add("anchor's sibling", NEVER, self.leaf(self.link(self.pki.foreign_authority)))
        old_root = self.trusted(self.version_1("CN=Old root", None))
        self.add("anchor of version 1", ALWAYS, self.leaf(old_root))
        old_leaf = self.trusted(self.version_1("CN=Old leaf", self.pki.foreign_authority))
        self.add("anchor that is a leaf of version 1", NEVER, self.leaf(old_leaf), by_java=ALWAYS)
        for number in (1, 2):
            twin = self.trusted(self.pki.make("CN=Twin", None, is_authority=True))
            self.add(f"anchor {number} of one subject", ALWAYS, self.leaf(twin))
        impostor = self.pki.make("CN=Twin", None, is_authority=True)
        self.add("anchor's namesake", NEVER, self.leaf(impostor))
        self.add("anchor's namesake, shown", NEVER, self.showing(self.leaf(impostor), impostor))
        self.add("anchor shown by a stranger", NEVER, self.showing(self.leaf(impostor), twin))
        self.add("anchor's subject on its leaf", ALWAYS, self.pki.make("CN=Twin", twin))
        former = self.pki.make("CN=Twin", None, is_authority=True, key=twin.key, days=EXPIRED)
        self.add("anchor shown in an expired copy", ALWAYS, self.showing(self.leaf(twin), former))

    def add_intermediates(self) -> None:
        for name, taken, options in [
            ("plain", ALWAYS, {}),
            ("with pathlen 0", ALWAYS, {"path_length": 0, "critical": [SIGNS_OTHERS]}),
            ("for another use", ALWAYS, {"usage": Usage.CODE_SIGNING}),
            ("expired", NEVER, {"days": EXPIRED}),
            ("not yet valid", NEVER, {"days": NOT_YET_VALID}),
            ("that is no authority", NEVER, {"is_authority": False}),
            ("with keyCertSign alone", NEVER, {"is_authority": None, "critical": [SIGNS_OTHERS]}),
            ("without keyCertSign", NEVER, {"critical": [SIGNS]}),
            ("with an unknown critical extension", NEVER, {"critical": [UNKNOWN]}),
        ]:
            self.add(f"intermediate {name}", taken, self.leaf(self.link(**options)))
        old = self.version_1("CN=Old link", self.pki.authority)
        self.add("intermediate of version 1", NEVER, self.leaf(old))
        for length, taken in [(0, NEVER), (1, ALWAYS)]:
            second = self.link(self.link(path_length=length))
            self.add(f"intermediate below pathlen {length}", taken, self.leaf(second))
        name = second.certificate.subject
        forged = self.leaf(self.pki.make(name, None, is_authority=True))
        genuine = self.pki.make(name, self.pki.authority, is_authority=True)
        self.add("intermediate shown by a stranger", NEVER, self.showing(forged, genuine))

    def add_orders(self) -> None:
        upper = self.link()
        lower = self.link(upper)
        leaf, root = self.leaf(lower), self.pki.authority
        stray = self.leaf(self.pki.foreign_authority, days=EXPIRED)
        for name, taken, others in [
            ("with its root", ALWAYS, [lower, upper, root]),
            ("in reverse", ALWAYS, [root, upper, lower]),
            ("with a stray", ALWAYS, [stray, lower, upper]),
            ("with a stray at its end", ALWAYS, [lower, upper, stray]),
            ("with repeats", ALWAYS, [leaf, lower, lower, upper]),
            ("with a gap", NEVER, [upper, root]),
            ("cut short", NEVER, [lower]),
        ]:
            self.add(f"chain {name}", taken, self.showing(leaf, *others))
        for _ in range(7):
            lower = self.link(lower)
        self.add("chain of 10", ALWAYS, self.leaf(lower))
        self.add("chain of 11", NEVER, self.leaf(self.link(lower)))

    def add_leaves(self) -> None:
        for name, taken, options in [
            ("plain", ALWAYS, {}),
            ("expired", NEVER, {"days": EXPIRED}),
            ("not yet valid", NEVER, {"days": NOT_YET_VALID}),
            ("that is an authority", ALWAYS, {"is_authority": True}),
            ("with digitalSignature", ALWAYS, {"critical": [SIGNS]}),
            ("with keyAgreement alone", NEVER, {"critical": [key_usage("key_agreement")]}),
            ("for clients", Accepted.AS_CLIENT, {"usage": Usage.CLIENT_AUTH}),
            ("for servers", Accepted.AS_SERVER, {"usage": Usage.SERVER_AUTH}),
            ("for any use", ALWAYS, {"usage": Usage.ANY_EXTENDED_KEY_USAGE}),
            ("for another use", NEVER, {"usage": Usage.CODE_SIGNING}),
            ("for Netscape clients", Accepted.AS_CLIENT, {"extensions": [netscape_type(0x80)]}),
            ("for Netscape servers", Accepted.AS_SERVER, {"extensions": [netscape_type(0x40)]}),
            ("with a critical Netscape type", NEVER, {"critical": [netscape_type(0xC0)]}),
            ("with extensions that have long numbers", ALWAYS, {"extensions": LONG_NUMBERS}),
            ("with an unknown extension", ALWAYS, {"extensions": [UNKNOWN]}),
            ("with an unknown critical extension", NEVER, {"critical": [UNKNOWN]}),
        ]:
            self.add(f"leaf {name}", taken, self.leaf(**options))
        self.add("leaf of version 1", ALWAYS, self.version_1("CN=old", self.pki.authority))

    def add_algorithms(self) -> None:
        root = self.root(key=rsa_key())
        for name, taken, options in [
            ("SHA-1", ALWAYS, ["-sha1"]),
            ("SHA-512", ALWAYS, ["-sha512"]),
            ("PSS", ALWAYS, ["-sha256", *PSS]),
            ("MD5", NEVER, ["-md5"]),
            ("SHA-3", NEVER, ["-sha3-256"]),
        ]:
            leaf = signed_again(self.pki, self.leaf(), root, *options)
            link = signed_again(self.pki, self.link(), root, *options)
            self.add(f"leaf signed with {name}", taken, leaf)
            self.add(f"intermediate signed with {name}", taken, self.leaf(link))
        weak = signed_again(
            self.pki, self.pki.make("CN=MD5", None, is_authority=True, key=rsa_key()), None, "-md5"
        )
        self.add("anchor signed with MD5", ALWAYS, self.leaf(self.trusted(weak)))
        for name, taken, make_key in [
            ("RSA 1024", ALWAYS, lambda: rsa_key(1024)),
            ("RSA 1016", NEVER, lambda: short_rsa_key(1016)),
            ("P-384", ALWAYS, lambda: ec.generate_private_key(ec.SECP384R1())),
            ("P-521", ALWAYS, lambda: ec.generate_private_key(ec.SECP521R1())),
            ("Ed25519", ALWAYS, ed25519.Ed25519PrivateKey.generate),
        ]:
            self.add(f"leaf with {name}", taken, self.leaf(key=make_key()))
            self.add(f"anchor with {name}", taken, self.leaf(self.root(key=make_key())))
        edwards = self.root(key=ed448.Ed448PrivateKey.generate())
        self.add("anchor with Ed448", ALWAYS, self.leaf(edwards))
        koblitz = self.root(key=ec.generate_private_key(ec.SECP256K1()))
        self.add("anchor with secp256k1", NEVER, self.leaf(koblitz))
        self.add("leaf with RSA-PSS", ALWAYS, self.pss_leaf())
        short = self.trusted(self.pki.make("CN=short", None, key=short_rsa_key(1016)))
        self.add("in the store, with RSA 1016", NEVER, short, by_java=ALWAYS)

    def pss_leaf(self) -> Identity:
        """`cryptography` would turn its key into a plain RSA key."""
        leaf, root = self.leaf(), self.pki.authority.store
        key = openssl("genpkey", "-algorithm", "RSA-PSS")
        leaf.store.write_bytes(key)
        request = ["-new", "-subj", "/CN=pss", "-key", leaf.store, "-config", "/dev/null"]
        certificate = openssl("req", "-x509", *request, "-CA", root, "-CAkey", root)
        leaf.store.write_bytes(key + certificate)
        return replace(leaf, chain=(x509.load_pem_x509_certificate(certificate),))

    def add_constraints(self) -> None:
        link, root = self.link(critical=[ONLY_TEAM]), self.root(critical=[ONLY_TEAM])
        inside, outside = ["zk.team.test"], ["zk.other.test"]
        self.add("name inside a constraint", ALWAYS, self.leaf(link, hosts=inside))
        self.add("name outside a constraint", NEVER, self.leaf(link, hosts=outside))
        self.add("common name outside a constraint", NEVER, self.pki.make("CN=zk.other.test", link))
        self.add("name inside the anchor's constraint", ALWAYS, self.leaf(root, hosts=inside))
        outsider = self.leaf(root, hosts=outside)
        self.add("name outside the anchor's constraint", NEVER, outsider, by_java=ALWAYS)
        policies = x509.CertificatePolicies([x509.PolicyInformation(POLICY, None)])
        strict = self.link(critical=[policies, x509.PolicyConstraints(0, None)])
        self.add("required policy present", ALWAYS, self.leaf(strict, critical=[policies]))
        self.add("required policy absent", ALWAYS, self.leaf(strict), by_java=NEVER)


def signed_again(pki: Pki, owner: Identity, issuer: Identity | None, *options: str) -> Identity:
    """By OpenSSL's command, since `cryptography` makes neither version 1 nor weak signatures."""
    request, copy = owner.store.with_suffix(".request"), ["-copy_extensions", "copy"]
    openssl("x509", "-x509toreq", "-in", owner.store, "-key", owner.store, "-out", request, *copy)
    signer = ["-CA", issuer.store, "-CAkey", issuer.store] if issuer else ["-key", owner.store]
    signed = openssl("x509", "-req", "-in", request, *signer, "-days", 365, *copy, *options)
    return pki.keep(owner.key, x509.load_pem_x509_certificate(signed))


def short_rsa_key(bits: int) -> Key:
    return serialization.load_pem_private_key(openssl("genrsa", bits), None)


def key_usage(allowed: str) -> x509.KeyUsage:
    names = """digital_signature content_commitment key_encipherment data_encipherment
        key_agreement key_cert_sign crl_sign encipher_only decipher_only"""
    return x509.KeyUsage(**{name: name == allowed for name in names.split()})


def netscape_type(bits: int) -> x509.UnrecognizedExtension:
    kind = x509.ObjectIdentifier("2.16.840.1.113730.1.1")
    return x509.UnrecognizedExtension(kind, bytes([3, 2, 0, bits]))


SIGNS, SIGNS_OTHERS = key_usage("digital_signature"), key_usage("key_cert_sign")
