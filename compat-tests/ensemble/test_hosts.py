"""Members on hosts of their own, with the same ports, as containers have them."""

import socket
import time

import pytest

from ensemble import name_server
from ensemble.agreement import write_through_each
from ensemble.client import Client
from ensemble.members import has_logged
from ensemble.name_server import NO_SUCH_NAME, SERVER_FAILURE, NameServer
from ensemble.test_reconfig import await_config, lines, reconfig, served_config
from faults.network import make_hosts
from harness import Ironkeeper, JavaZooKeeper, wait_until
from harness.ensembles import QuorumServer
from harness.marks import long
from harness.mounts import replacing
from harness.ports import listens
from operations.web import ADMIN, METRICS, with_admin, with_metrics
from security.pki import Pki
from security.setups import with_quorum_tls

pytestmark = pytest.mark.isolated

RECONFIGURABLE = {"reconfigEnabled": "true", "standaloneEnabled": "false"}
# A lookup then outlasts every limit of the test.
RESOLV_CONF = f"nameserver {name_server.ADDRESS}\noptions timeout:30 attempts:5\n"


class Site:
    """Three hosts, named zk1.test to zk3.test."""

    def __init__(self, plan, directory, kinds, settings=None, *, ipv6=False):
        self.hosts = make_hosts(3)
        self.dns = NameServer()
        self.ensemble = plan(kinds, settings)
        (directory / "resolv.conf").write_text(RESOLV_CONF)
        (directory / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
        files = {f"/etc/{name}": directory / name for name in ("resolv.conf", "hosts")}
        for sid, host in self.hosts.items():
            server, name = self.ensemble[sid], f"zk{sid}.test"
            self.dns.addresses[name] = host.address_v6 if ipv6 else host.address
            self.ensemble.view[sid] = QuorumServer(name, "participant", 2888, 3888)
            server.host, server.port = host.address, 2181
            server.wrapper = [*host.enter, *replacing(files)]
        for server in self.ensemble.members.values():
            server.settings |= dict(self.ensemble.line(sid).split("=") for sid in self.hosts)

    def with_own_wildcards(self, wildcard="0.0.0.0"):
        for sid, server in self.ensemble.members.items():
            server.settings[f"server.{sid}"] = f"{wildcard}:2888:3888:participant;{server.address}"
        return self


def fail_over(ensemble, *, regenerate=False):
    """An operator of Kubernetes writes zoo.cfg anew for each start."""
    lost = ensemble.leader()
    ensemble.kill(lost)
    ensemble.leader()
    write_through_each(ensemble)
    if regenerate:
        ensemble[lost].forget_config()
    ensemble.start(lost)
    write_through_each(ensemble)


@pytest.mark.parametrize("order", [(1, 2, 3), long((3, 2, 1))], ids=str)
def test_members_with_a_wildcard_in_their_own_line_form_a_quorum(plan, kind, tmp_path, order):
    ensemble = Site(plan, tmp_path, [kind] * 3, RECONFIGURABLE).with_own_wildcards().ensemble
    ensemble.start(*order)
    write_through_each(ensemble)


@pytest.mark.ours_only
@pytest.mark.parametrize("regenerate", [True, False], ids=["new_zoo_cfg", "rewritten_zoo_cfg"])
def test_no_member_adopts_the_wildcard_of_another(plan, tmp_path, regenerate):
    site = Site(plan, tmp_path, [Ironkeeper] * 3, RECONFIGURABLE).with_own_wildcards()
    ensemble = site.ensemble.form()
    for _ in range(4):
        for sid, server in ensemble.members.items():
            listed, _ = served_config(server)
            others = [ensemble.line(other) for other in ensemble.members if other != sid]
            assert set(others) <= set(listed)
            assert listens((site.hosts[sid].address, 3888))
            socket.create_connection((site.hosts[sid].address_v6, 3888)).close()
        fail_over(ensemble, regenerate=regenerate)
    ensemble.kill(1, 2, 3)
    ensemble.start(1, 2, 3)

    # This is how such an operator scales.
    leader = ensemble.leader()
    with Client(ensemble[leader]).as_super() as client:
        client.run(reconfig(members=lines(ensemble, 1, 2, 3)))
    assert served_config(ensemble[leader])[0] == lines(ensemble, 1, 2, 3).split(",")
    fail_over(ensemble, regenerate=regenerate)


@pytest.mark.ours_only
@pytest.mark.long
def test_the_wildcard_of_a_java_leader_is_not_adopted(plan, tmp_path):
    kinds = [Ironkeeper, Ironkeeper, JavaZooKeeper]
    ensemble = Site(plan, tmp_path, kinds, RECONFIGURABLE).with_own_wildcards().ensemble.form()
    for sid in (1, 2):
        assert ensemble.line(3) in served_config(ensemble[sid])[0]
        ensemble.kill(sid)
        ensemble.start(sid)
    fail_over(ensemble)


@pytest.mark.ours_only
@pytest.mark.parametrize(
    ("first", "later"),
    [((2, 3), 1), pytest.param((1, 3), 2, marks=pytest.mark.long)],
    ids=["java_joins", "java_founds"],
)
def test_java_followers_are_not_given_the_wildcard_of_our_leader(plan, tmp_path, first, later):
    kinds = [JavaZooKeeper, Ironkeeper, Ironkeeper]
    ensemble = Site(plan, tmp_path, kinds, RECONFIGURABLE).with_own_wildcards().ensemble
    assert ensemble.start(*first) == 3
    ensemble.start(later)
    assert ensemble.line(3) in served_config(ensemble[1])[0]
    ensemble.kill(1)
    ensemble[1].forget_config()
    assert ensemble.start(1) == 3
    with Client(ensemble[3]).as_super() as client:
        [reply] = client.run(reconfig(joining=ensemble.line(2)))
    await_config(ensemble, [1, 2, 3], reply.fields[1].mzxid)
    fail_over(ensemble)
    fail_over(ensemble)


@pytest.mark.ours_only
def test_the_wrong_host_that_one_member_has_for_the_leader_does_not_spread(plan, tmp_path):
    ensemble = Site(plan, tmp_path, [Ironkeeper] * 3, RECONFIGURABLE).with_own_wildcards().ensemble
    ensemble[1].settings["server.3"] = "mistyped.test:2888:3888;2181"
    ensemble.launch(1, 3)
    wait_until(lambda: has_logged(ensemble[3], "leading"), "it has the vote of the first")
    ensemble.launch(2)
    wait_until(lambda: ensemble[2].mode() and ensemble[3].mode(), "the other two serve")
    assert ensemble.line(3) in served_config(ensemble[2])[0]


@pytest.mark.parametrize("wildcard", ["0.0.0.0", long("[::]")])
def test_a_wildcard_takes_both_ip_versions_on_every_port(plan, kind, tmp_path, wildcard):
    site = Site(plan, tmp_path, [kind] * 3, ipv6=True).with_own_wildcards(wildcard)
    ensemble, leader = site.ensemble, site.ensemble[3]
    leader.settings["server.3"] = f"{wildcard}:2888:3888;{wildcard}:2181"
    with_admin(leader).settings["admin.serverAddress"] = wildcard.strip("[]")
    ports = [2181, 2888, 3888, leader.settings[ADMIN]]
    # The tests' Java has no Prometheus provider.
    if kind is Ironkeeper:
        with_metrics(leader).settings["metricsProvider.httpHost"] = wildcard
        ports.append(leader.settings[METRICS])
    ensemble.form()
    write_through_each(ensemble)
    for address in (site.hosts[3].address, site.hosts[3].address_v6):
        for port in ports:
            socket.create_connection((address, port)).close()


@pytest.mark.parametrize(
    ("switch", "expected"),
    [(None, "4"), ("preferIPv6Addresses", "6"), ("preferIPv4Stack", "4")],
)
def test_a_name_with_two_addresses_is_bound_as_java_does(servers, kind, tmp_path, switch, expected):
    [host] = make_hosts(1).values()
    hosts = tmp_path / "hosts"
    hosts.write_text(
        f"127.0.0.1 {socket.gethostname()}\n{host.address_v6} zk.test\n{host.address} zk.test\n"
    )
    server = servers.create(kind, properties={f"java.net.{switch}": switch and "true"})
    server.wrapper = [*host.enter, *replacing({"/etc/hosts": hosts})]
    with_admin(server).settings |= {"admin.serverAddress": "zk.test"}
    server.settings["clientPortAddress"] = "zk.test"
    server.host = host.address if expected == "4" else host.address_v6
    server.start()
    for port in (server.port, server.settings[ADMIN]):
        assert versions_served(host, port) == expected


def test_prefer_ipv4_stack_keeps_a_wildcard_to_ipv4(servers, kind):
    [host] = make_hosts(1).values()
    properties = {"java.net.preferIPv4Stack": "true"}
    server = servers.create(kind, {"clientPortAddress": None}, properties, wrapper=host.enter)
    with_admin(server).settings["admin.serverAddress"] = None
    server.host = host.address
    server.start()
    for port in (server.port, server.settings[ADMIN]):
        assert versions_served(host, port) == "4"


def versions_served(host, port):
    addresses = {"4": host.address, "6": host.address_v6}
    return "".join(version for version, it in addresses.items() if listens((it, port)))


@pytest.mark.parametrize(
    "fault",
    [SERVER_FAILURE, long(NO_SUCH_NAME), pytest.param("silent", marks=pytest.mark.ours_only)],
)
def test_a_leader_is_elected_while_dns_is_down(plan, kind, tmp_path, fault):
    site = Site(plan, tmp_path, [kind] * 3)
    ensemble = site.ensemble.form()
    site.dns.fault = fault
    ensemble.kill(3)
    ensemble.leader()
    write_through_each(ensemble)
    began = time.monotonic()
    ensemble[1].stop()
    assert time.monotonic() - began < 10, "a lookup held up the exit"


@pytest.mark.ours_only
def test_certificates_are_checked_by_name_while_dns_is_down(plan, tmp_path):
    site, pki = Site(plan, tmp_path, [Ironkeeper] * 3), Pki(tmp_path)
    for sid, server in site.ensemble.members.items():
        with_quorum_tls(server, pki, pki.issue(f"CN=zk{sid}.test", [f"zk{sid}.test"]))
    ensemble = site.ensemble.form()
    site.dns.fault = "silent"
    ensemble.kill(3)
    ensemble.leader()
    write_through_each(ensemble)


@pytest.mark.ours_only
def test_the_log_tells_a_lookup_that_hangs_from_a_host_that_is_silent(plan, tmp_path):
    site = Site(plan, tmp_path, [Ironkeeper] * 3, {"cnxTimeout": 500})
    server = site.ensemble[1]
    server.settings["server.1"] = "0.0.0.0:2888:3888;2181"
    server.settings["server.3"] = f"{site.hosts[3].address}:2888:3888"
    site.dns.fault = "silent"
    with site.hosts[3].filtering(hook="input", rule="tcp dport 3888 drop"):
        server.launch()
        for phrases in [
            ("no quorum: server 2: zk2.test:3888 does not resolve (DNS does not answer)",),
            (f"no quorum: server 3: {site.hosts[3].address}:3888 cannot be reached", "firewalls"),
        ]:
            wait_until(lambda phrases=phrases: has_logged(server, *phrases), f"it logs {phrases}")


@pytest.mark.ours_only
def test_two_hosts_with_the_same_myid_say_so(plan, tmp_path):
    ensemble = Site(plan, tmp_path, [Ironkeeper] * 3).ensemble
    (ensemble[2].data_dir / "myid").write_text("1\n")
    ensemble.start(1, 3)
    ensemble.launch(2)
    wait_until(lambda: has_logged(ensemble[2], "zk1.test:3888", "same myid"), "it cannot listen")

    ensemble.kill(2)
    ensemble[2].settings["quorumListenOnAllIPs"] = "true"
    ensemble.launch(2)
    wait_until(lambda: has_logged(ensemble[2], "two servers have the same myid, 1"), "it is told")
