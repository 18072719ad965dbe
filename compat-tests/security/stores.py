"""Stores as OpenSSL and keytool write them."""

import subprocess
from pathlib import Path

from harness.programs import QUICK_JVM
from harness.waiting import TIMEOUT_SECONDS
from security.pki import Identity

PASSWORD = "store-s3cret"
LEGACY_KEYTOOL = "-J-Dkeystore.pkcs12.legacy"


def openssl(*arguments: object) -> bytes:
    return _run("openssl", *arguments)


def keytool(*arguments: object) -> bytes:
    quick = [f"-J{option}" for option in QUICK_JVM]
    return _run("keytool", *quick, *arguments, "-noprompt")


def encrypted_pem(file: Path, identity: Identity, *options: str) -> Path:
    key = openssl(
        "pkcs8", "-topk8", "-in", identity.store, "-passout", f"pass:{PASSWORD}", *options
    )
    file.write_bytes(identity.chain_pem() + key)
    return file


def openssl_pkcs12(file: Path, identity: Identity, *options: str, password: str = PASSWORD) -> Path:
    files = ["-in", identity.store, "-out", file]
    openssl("pkcs12", "-export", *files, "-passout", f"pass:{password}", *options)
    return file


def keytool_key_store(file: Path, identity: Identity, kind: str, *options: str) -> Path:
    source = openssl_pkcs12(file.with_suffix(".source"), identity)
    keytool(
        "-importkeystore",
        *["-srckeystore", source, "-srcstoretype", "PKCS12", "-srcstorepass", PASSWORD],
        *["-destkeystore", file, "-deststoretype", kind, "-deststorepass", PASSWORD],
        *options,
    )
    return file


def keytool_trust_store(file: Path, trusted: Identity, kind: str, *options: str) -> Path:
    """Adds to the store, if it exists."""
    keytool(
        "-importcert",
        *["-file", trusted.certificate_file, "-alias", trusted.store.stem],
        *["-keystore", file, "-storetype", kind, "-storepass", PASSWORD],
        *options,
    )
    return file


def store(key: str, file: Path, password: str | None = PASSWORD) -> dict[str, object]:
    """The settings for a key such as `ssl.keyStore`."""
    return {f"{key}.location": file, f"{key}.password": password}


def _run(*command: object) -> bytes:
    result = subprocess.run(list(map(str, command)), capture_output=True, timeout=TIMEOUT_SECONDS)
    assert result.returncode == 0, result
    return result.stdout
