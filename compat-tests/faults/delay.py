"""Delayed packets, without netem, which not every kernel has.

The host drops the packets as they arrive. A thread takes copies from the host's port on the
bridge, and sends them again later, from an Ethernet address that the host lets in.
"""

import socket
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import Event

from faults.network import Host
from harness.background import in_background
from harness.waiting import POLL_SECONDS, is_readable

ETH_P_ALL, SOL_PACKET, PACKET_VNET_HDR = 3, 263, 15
LARGEST_FRAME_BYTES = 1 << 17
BUFFER_BYTES = 1 << 22

# Offsets count from the header that PACKET_VNET_HDR puts before each frame.
ETHERNET_SOURCE, ETHERNET_TYPE, IP_SOURCE = slice(16, 22), slice(22, 24), slice(36, 40)
IPV4 = b"\x08\x00"
RELAY_ADDRESS = b"\x02\x00\x00\x00\x00\x01"


@contextmanager
def delaying(host: Host, senders: list[Host], seconds: float) -> Iterator[None]:
    """When the delay is lifted, the packets that are still held arrive at once."""
    addresses = [sender.address for sender in senders]
    rule = f"ip saddr {{{', '.join(addresses)}}} ether saddr != {RELAY_ADDRESS.hex(':')} drop"
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as port:
        # A veth leaves checksums and segmentation undone, and this header says so for the copy.
        port.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
        port.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        port.bind((host.bridge_port, ETH_P_ALL))
        relay = partial(_relay, port, set(map(socket.inet_aton, addresses)), seconds)
        with in_background(relay), host.filtering(hook="input", rule=rule):
            yield


def _relay(port: socket.socket, sources: set[bytes], seconds: float, lifted: Event) -> None:
    held = deque[tuple[float, bytearray]]()
    while not lifted.is_set():
        wait = held[0][0] - time.monotonic() if held else POLL_SECONDS
        if wait <= 0:
            port.send(held.popleft()[1])
        elif is_readable(port, min(wait, POLL_SECONDS)):
            frame = port.recv(LARGEST_FRAME_BYTES)
            is_original = frame[ETHERNET_SOURCE] != RELAY_ADDRESS
            if is_original and frame[ETHERNET_TYPE] == IPV4 and frame[IP_SOURCE] in sources:
                copy = bytearray(frame)
                copy[ETHERNET_SOURCE] = RELAY_ADDRESS
                held.append((time.monotonic() + seconds, copy))
    for _, copy in held:
        port.send(copy)
