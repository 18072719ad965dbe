"""The client ports in server lines, and a server whose line the membership lacks."""

import socket

import pytest

from ensemble.agreement import assert_replicates
from ensemble.client import Client
from ensemble.members import has_logged
from ensemble.test_reconfig import ENABLED, change, reconfig, served_config, start_joiner
from harness import Ironkeeper, free_port, wait_until
from harness.marks import long
from harness.ports import LOOPBACK, listens
from harness.servers import NewerJavaZooKeeper
from operations.web import command, with_admin
from security.pki import Pki
from security.setups import NETTY, ensemble_of, stores

# Only 3.10 has a secure port in its lines.
KINDS = [Ironkeeper, long(NewerJavaZooKeeper)]


def serves_tls(pki, port):
    plain = socket.create_connection((LOOPBACK, port), 10)
    with pki.tls(pki.server).wrap_socket(plain, server_hostname="localhost") as secure:
        secure.sendall(b"srvr")
        return "Mode: " in secure.recv(4096).decode()


def secured(servers, kinds, pki):
    ensemble = ensemble_of(servers, kinds, ENABLED | NETTY | stores("ssl", pki))
    secure = {sid: free_port() for sid in ensemble.members}
    for server in ensemble.members.values():
        for sid, port in secure.items():
            server.settings[f"server.{sid}"] += f";{LOOPBACK}:{port}"
    return ensemble, secure


@pytest.mark.ours_only
@pytest.mark.parametrize("leader", KINDS)
@pytest.mark.parametrize("moved", KINDS)
def test_a_reconfig_moves_the_secure_port_and_closes_the_plain_one(
    servers, tmp_path, moved, leader
):
    pki = Pki(tmp_path)
    ensemble, secure = secured(servers, [moved, Ironkeeper, leader], pki)
    ensemble.form()
    expected = [f"{ensemble.line(sid)};{LOOPBACK}:{port}" for sid, port in secure.items()]
    for sid, port in secure.items():
        assert served_config(ensemble[sid])[0] == expected
        wait_until(lambda port=port: listens((LOOPBACK, port)), "the secure port is open")
        assert serves_tls(pki, port)

    port = free_port()
    expected[0] = f"server.1={ensemble.view[1].address}:participant;;{LOOPBACK}:{port}"
    with Client(ensemble[2]).as_super() as client:
        client.run(reconfig(joining=expected[0]))
    wait_until(lambda: served_config(ensemble[2])[0] == expected, "the line has changed")
    for _ in range(2):
        wait_until(lambda: listens((LOOPBACK, port)) and serves_tls(pki, port), "it serves TLS")
        for old in (ensemble[1].port, secure[1]):
            wait_until(lambda old=old: not listens((LOOPBACK, old)), "the old port is closed")
        ensemble.kill(1)
        ensemble.launch(1)


@pytest.mark.ours_only
def test_a_secure_port_is_never_opened_without_tls(plan):
    ensemble, port = plan([Ironkeeper] * 3, ENABLED).form(), free_port()
    with Client(ensemble[3]).as_super() as client:
        client.run(reconfig(joining=f"{ensemble.line(1)};{port}"))
    wait_until(lambda: has_logged(ensemble[1], "secure client port", "restart"), "it says why")
    assert not listens((LOOPBACK, port))
    assert_replicates(ensemble)


def test_voting_view_has_only_its_own_client_address_from_client_port(plan, kind):
    ensemble = plan([kind] * 3)
    for server in ensemble.members.values():
        server.settings |= {
            f"server.{sid}": listed.address for sid, listed in ensemble.view.items()
        }
        server.settings |= {"clientPort": server.port, "observerMasterPort": -5}
    with_admin(ensemble[2])
    ensemble.start(2, 3)
    view = command(ensemble[2], "voting_view")["current_config"]
    addresses = {sid: member["client_address"] for sid, member in view.items()}
    assert addresses == {"1": "", "2": f"0.0.0.0:{ensemble[2].port}", "3": ""}
    assert command(ensemble[2], "zabstate")["client_address"] == addresses["2"]


@pytest.mark.ours_only
def test_a_server_that_waits_to_be_added_can_be_restarted(plan, mix):
    ensemble = plan(mix, ENABLED).form()
    start_joiner(ensemble, Ironkeeper)
    joiner = ensemble[4]
    for _ in range(2):
        wait_until(lambda: "dynamicConfigFile" in joiner.config_file.read_text(), "it has the rest")
        joiner.stop()
        joiner.launch()
        wait_until(lambda: joiner.crashed or listens(joiner.endpoint), "it has started")
        assert joiner.running
    change(ensemble, through=1, joining=ensemble.line(4), expect=[1, 2, 3, 4])
    assert "ownServerLine" not in joiner.config_file.read_text()
    joiner.restart()
    assert_replicates(ensemble)


@pytest.mark.ours_only
def test_a_server_that_waits_to_join_a_single_voter_does_not_restart_as_standalone(plan):
    ensemble = plan([Ironkeeper], ENABLED)
    ensemble[1].settings["standaloneEnabled"] = "false"
    ensemble.start(1)
    joiner = ensemble[ensemble.add(Ironkeeper)].launch()
    wait_until(lambda: "ownServerLine" in joiner.config_file.read_text(), "it has the membership")
    joiner.stop()
    joiner.launch()
    wait_until(lambda: joiner.crashed or listens(joiner.endpoint), "it has started")
    assert joiner.running and joiner.mode() is None
    change(ensemble, through=1, joining=ensemble.line(2), expect=[1, 2])
    assert_replicates(ensemble)


@pytest.mark.ours_only
def test_a_reconfig_keeps_the_ports_that_were_edited_for_the_next_start(plan):
    ensemble = plan([Ironkeeper] * 3, ENABLED)
    for server in ensemble.members.values():
        server.settings["server.1"] = ensemble.view[1].address
    ensemble[1].settings["clientPort"] = ensemble[1].port
    ensemble.form()
    file, before = ensemble[1].config_file, served_config(ensemble[1])[1]
    wait_until(lambda: "dynamicConfigFile" in file.read_text(), "it has a dynamic file")
    file.write_text(file.read_text().replace("clientPort=", "secureClientPort="))
    with Client(ensemble[3]).as_super() as client:
        client.run(reconfig(joining=ensemble.line(2)))
    wait_until(lambda: f".dynamic.{before:x}" not in file.read_text(), "zoo.cfg is rewritten")
    ports = [line for line in file.read_text().splitlines() if "lientPort" in line]
    assert ports == [f"secureClientPort={ensemble[1].port}"]


def with_secure_port(servers, directory):
    """Server 1 has its plain port in its line, and a secure one in zoo.cfg."""
    ensemble = ensemble_of(servers, [Ironkeeper] * 3, ENABLED | stores("ssl", Pki(directory)))
    ensemble[1].settings["secureClientPort"] = secure = free_port()
    return ensemble, secure


def restart_once_rewritten(ensemble):
    server, pointer = ensemble[1], f".dynamic.{served_config(ensemble[3])[1]:x}"
    wait_until(lambda: pointer in server.config_file.read_text(), "zoo.cfg is rewritten")
    ensemble.kill(1)
    server.launch()
    wait_until(lambda: listens((LOOPBACK, server.settings["secureClientPort"])), "it has started")


@pytest.mark.ours_only
@pytest.mark.parametrize("leaves", [False, True], ids=["member", "removed"])
def test_a_port_that_a_reconfig_has_closed_stays_closed_at_a_restart(servers, tmp_path, leaves):
    ensemble, secure = with_secure_port(servers, tmp_path)
    server, file = ensemble.form()[1], ensemble[1].config_file
    wait_until(lambda: "dynamicConfigFile" in file.read_text(), "it has a dynamic file")
    # A template writes the port in both places.
    file.write_text(f"clientPort={server.port}\n{file.read_text()}")
    with Client(ensemble[3]).as_super() as client:
        client.run(reconfig(joining=f"server.1={ensemble.view[1].address};;{secure}"))
    wait_until(lambda: not listens(server.endpoint), "the plain port is closed")
    if leaves:
        with Client(ensemble[3]).as_super() as client:
            client.run(reconfig(leaving="1"))
    restart_once_rewritten(ensemble)
    assert not listens(server.endpoint)


@pytest.mark.ours_only
def test_a_port_that_the_leaders_line_lacks_stays_open_at_a_restart(servers, tmp_path):
    ensemble, _ = with_secure_port(servers, tmp_path)
    for sid in (2, 3):
        ensemble[sid].settings["server.1"] = ensemble.view[1].address
    restart_once_rewritten(ensemble.form())
    wait_until(lambda: listens(ensemble[1].endpoint), "the plain port is open too")
