"""Hosts on one bridge, each in a network namespace of its own."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

# Reserved for documentation, and without a route out of these namespaces.
SUBNET, SUBNET_V6 = "192.0.2", "2001:db8:"


def _run(command: list[str], script: str) -> None:
    subprocess.run(command, input=script, text=True, check=True)


class Host:
    def __init__(self, number: int) -> None:
        self.bridge_port = f"host{number}"
        self.address = f"{SUBNET}.{number}"
        self.address_v6 = f"{SUBNET_V6}:{number}"
        # The namespace lasts until this process's input ends, which it does at the latest with us.
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout and self._holder.stdout.readline(), "got no namespace"
        self.enter = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]
        _run(
            ["ip", "-batch", "-"],
            f"link add {self.bridge_port} type veth peer name eth0 netns {self._holder.pid}\n"
            f"link set {self.bridge_port} master hub up\n",
        )
        _run(
            [*self.enter, "ip", "-batch", "-"],
            f"address add {self.address}/24 dev eth0\n"
            f"address add {self.address_v6}/64 dev eth0 nodad\n"
            "link set eth0 up\nlink set lo up\n",
        )
        self._tables = count()

    @contextmanager
    def filtering(self, *, hook: str, rule: str) -> Iterator[None]:
        """Each rule has its own table, so that faults can overlap."""
        table = f"table ip fault{next(self._tables)}"
        chain = f"chain only {{ type filter hook {hook} priority 0; {rule}; }}"
        _run([*self.enter, "nft", "--file", "-"], f"{table} {{\n{chain}\n}}\n")
        yield
        _run([*self.enter, "nft", "--file", "-"], f"delete {table}\n")


def make_hosts(number: int) -> dict[int, Host]:
    """This process gets the bridge, from where it and its clients reach every host."""
    links = subprocess.check_output(["ip", "-oneline", "link", "show", "up"])
    assert not links, "this needs a new network namespace"
    _run(
        ["ip", "-batch", "-"],
        "link set lo up\n"
        "link add hub type bridge\n"
        f"address add {SUBNET}.100/24 dev hub\n"
        f"address add {SUBNET_V6}:100/64 dev hub nodad\n"
        "link set hub up\n",
    )
    return {sid: Host(sid) for sid in range(1, number + 1)}
