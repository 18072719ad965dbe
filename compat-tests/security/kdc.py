"""A Kerberos realm on loopback, which needs no DNS and none of the system's files."""

import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from harness import free_port, wait_until
from harness.ports import LOOPBACK, listens
from harness.waiting import TIMEOUT_SECONDS

REALM = "IRONKEEPER.TEST"
CLIENT_SERVICE = f"zookeeper/{LOOPBACK}"
QUORUM_SERVICE = "zkquorum/localhost"
MEMBER_SERVICES = [f"zkquorum/member{sid}.test" for sid in (1, 2, 3)]
USERS = ["ada", "bob", "kafka/broker.test", "zkquorum", "zkquorum/outsider.test"]
PRINCIPALS = [CLIENT_SERVICE, QUORUM_SERVICE, *MEMBER_SERVICES, *USERS]

NO_LOOKUPS = {
    "dns_lookup_kdc": "false",
    "dns_lookup_realm": "false",
    "dns_uri_lookup": "false",
    "dns_canonicalize_hostname": "false",
    "qualify_shortname": '""',
    "rdns": "false",
}


class Kdc:
    """Each principal has a keytab of its own."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.port = free_port()
        self.config = self.write_config(directory / "krb5.conf")
        self._profile = directory / "kdc.conf"
        self._profile.write_text(
            f"""
[kdcdefaults]
kdc_listen = ""
kdc_tcp_listen = {LOOPBACK}:{self.port}
[realms]
{REALM} = {{
    database_name = {directory}/principals
    key_stash_file = {directory}/stash
    supported_enctypes = aes256-cts-hmac-sha1-96:normal
}}
[logging]
default = FILE:{directory}/kdc.log
"""
        )
        self._realmless = directory / "realmless.conf"
        self._realmless.write_text(_libdefaults(NO_LOOKUPS))
        self.everyones_keytab = directory / "everyone.keytab"

        self.run("kdb5_util", "create", "-s", "-P", "master")
        commands = [
            command
            for name in PRINCIPALS
            for command in (
                f"addprinc -randkey {name}",
                f"ktadd -norandkey -k {self.keytab(name)} {name}",
                f"ktadd -norandkey -k {self.everyones_keytab} {name}",
            )
        ]
        self.run("kadmin.local", typed="\n".join(commands))

    def keytab(self, principal: str) -> Path:
        return self.directory / f"{principal.replace('/', '_')}.keytab"

    def write_config(self, file: Path, **libdefaults: object) -> Path:
        # The UDP port of that number is the harness's claim on it.
        usual = {"default_realm": REALM, "udp_preference_limit": 1}
        realms = f"[realms]\n{REALM} = {{\nkdc = {LOOPBACK}:{self.port}\n}}\n"
        file.write_text(_libdefaults(NO_LOOKUPS | usual | libdefaults) + realms)
        return file

    def server_environment(self) -> dict[str, str]:
        """A server that overlooks `java.security.krb5.conf` finds no realm, and asks nobody."""
        return {
            "KRB5_CONFIG": str(self._realmless),
            "KRB5CCNAME": f"FILE:{self.directory}/absent",
        }

    def run(self, *command: object, typed: str = "") -> None:
        subprocess.run(
            list(map(str, command)),
            input=typed.encode(),
            env=self._environment(),
            check=True,
            timeout=TIMEOUT_SECONDS,
            stdout=subprocess.DEVNULL,
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Meanwhile this process can act as any principal."""
        (self.directory / "tickets").mkdir()
        own = {
            "KRB5_CONFIG": str(self.config),
            "KRB5CCNAME": f"DIR:{self.directory}/tickets",
            "KRB5_CLIENT_KTNAME": str(self.everyones_keytab),
        }
        # The library sees these. Servers inherit `os.environ`, which does not.
        for name, value in own.items():
            os.putenv(name, value)
        with subprocess.Popen(["krb5kdc", "-n"], env=self._environment()) as process:
            try:
                wait_until(lambda: listens((LOOPBACK, self.port)), "the KDC listens")
                yield
            finally:
                process.kill()

    def _environment(self) -> dict[str, str]:
        return {
            "PATH": f"{os.environ['PATH']}:/usr/sbin",
            "KRB5_CONFIG": str(self.config),
            "KRB5_KDC_PROFILE": str(self._profile),
        }


def _libdefaults(values: Mapping[str, object]) -> str:
    return "[libdefaults]\n" + "".join(f"{key} = {value}\n" for key, value in values.items())
