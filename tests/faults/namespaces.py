"""Hosts in network namespaces of their own, with no route to anything but each other."""

import shutil
import subprocess
from functools import cache

import pytest


@cache
def available():
    return all(map(shutil.which, ("ip", "nft", "nsenter", "unshare"))) and not (
        subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode
    )


needs_namespaces = pytest.mark.skipif(not available(), reason="needs root, iproute2 and nftables")


class Host:
    """New network and mount namespaces. They last as long as a process that dies with this one."""

    def __init__(self, address=None):
        self.address = address
        self._keeper = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", "ip link set lo up && echo && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._keeper.stdout.readline()
        self.pid = self._keeper.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._keeper.communicate()

    def shell(self, script):
        command = ["nsenter", "--target", str(self.pid), "--net", "--mount", "sh", "-ec", script]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class Lan:
    """`count` hosts on one bridge, which lives in a namespace too."""

    def __init__(self, count):
        self._switch = Host()
        self._switch.shell("ip link add lan up type bridge")
        self.hosts = [Host(f"10.0.0.{index + 1}") for index in range(count)]
        for host in self.hosts:
            self._switch.shell(
                f"ip link add port{host.pid} master lan up type veth peer name eth0 netns {host.pid}"
            )
            # With small segments a packet is lost by itself, as on a real link.
            host.shell(f"ip address add {host.address}/24 dev eth0; ip link set eth0 gso_max_segs 1 up")
        self._switch.shell("nft add table bridge faults")
        for chain in ("loss", "partition"):
            self._nft(f"add chain bridge faults {chain} {{ type filter hook forward priority 0; }}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in (*self.hosts, self._switch):
            host.__exit__()

    def lose(self, percent):
        """Drop this share of all packets, in both directions."""
        self._nft(f"add rule bridge faults loss ether type ip numgen random mod 100 < {percent} counter drop")

    def lost(self):
        return int(self._nft("list chain bridge faults loss").split("packets ")[1].split()[0])

    def partition(self, hosts):
        """Let nothing pass between `hosts` and the rest."""
        side = f"{{ {', '.join(host.address for host in hosts)} }}"
        self._nft(f"add rule bridge faults partition ip saddr {side} ip daddr != {side} drop")
        self._nft(f"add rule bridge faults partition ip saddr != {side} ip daddr {side} drop")

    def heal(self):
        self._nft("flush chain bridge faults partition")

    def _nft(self, command):
        return self._switch.shell(f"nft '{command}'")
