"""The stock router, and the gateway made with it, between real Linux hosts.

    client ---- lan0 [ netvm ] wan0 ---- provider --(MTU 1300)-- server
"""

import json
import random
import socket

import pytest

from hosts import bad_checksums
from support import CONFIGS, SHARED, needs_shared

GATEWAY = CONFIGS / "gateway.json"
DOWNLOAD = random.Random(1).randbytes(1 << 20)
SERVER4, SERVER6 = "192.0.2.2", "2001:db8:3::2"


def make_hosts(lab):
    client = lab.host("lan0", "198.18.0.2/24", "2001:db8:1::2/64",
                      via=["198.18.0.1", "2001:db8:1::1"])
    provider = lab.host("wan0", "203.0.113.254/24", "2001:db8:2::fe/64", via=["2001:db8:2::1"])
    server = lab.host("far0", f"{SERVER4}/24", f"{SERVER6}/64", via=["192.0.2.1", "2001:db8:3::1"],
                      behind=provider)
    provider.configure("far0", "192.0.2.1/24", "2001:db8:3::1/64")
    provider.ip(*(f"route add {address} dev far0 mtu lock 1300" for address in (SERVER4, SERVER6)))
    provider.sysctl("ipv4/ip_forward", 1)
    provider.sysctl("ipv4/icmp_ratemask", 0)
    provider.sysctl("ipv6/conf/all/forwarding", 1)
    for host in provider, server:
        host.sysctl("ipv6/icmp/ratelimit", 0)
    server.sysctl("ipv4/icmp_ratemask", 0)
    server.serve({"file": DOWNLOAD})
    return client, provider, server


def hops(host, address, options=""):
    lines = host.attempt(f"traceroute -n -q 1 -N 1 -m 4 -w 10 {options} {address}").stdout
    return [line.split()[1] for line in lines.splitlines()[1:]]


@needs_shared
def test_the_shipped_gateway_equals_the_example():
    assert json.loads(GATEWAY.read_text()) == json.loads(
        (SHARED / "examples/gateway.json").read_text())


@pytest.mark.parametrize("lcores", [1, 2])
def test_a_client_behind_the_gateway_reaches_a_server(lab, lcores):
    client, provider, server = make_hosts(lab)
    taps = client.tap(), provider.tap()
    spread = [word for name in ("firewall", "router", "nat")
              for word in ("--set", f"pes.{name}.lcores=[0, 1]")]
    gateway = lab.netvm(GATEWAY, *(spread if lcores == 2 else ()))

    # The provider has no route to the client, so every answer shows that the NAT works.
    assert client.reaches(SERVER4) and client.reaches("198.18.0.1")
    assert provider.reaches("203.0.113.1")
    for options in "", "--icmp":
        assert hops(client, SERVER4, options) == ["198.18.0.1", "203.0.113.254", SERVER4]
    assert "mtu = 1300" in client.ping(SERVER4, "-M do -s 1400")
    assert "mtu 1300" in client.ip(f"route get {SERVER4}")
    assert client.reaches("203.0.113.254", "-s 4000")
    assert client.curl(f"http://{SERVER4}/file") == DOWNLOAD
    assert client.iperf3(server, SERVER4, "-P 8 -n 4M")["sum_received"]["bytes"] > 0
    assert not bad_checksums([frame for tap in taps for frame in tap.drain()])

    with server.socket() as mail, client.socket() as sender:
        mail.bind((SERVER4, 25))
        mail.listen()
        sender.settimeout(0.2)
        with pytest.raises(socket.timeout):
            sender.connect((SERVER4, 25))
    provider.ip("route add 198.18.0.0/24 via 203.0.113.1")
    assert not provider.reaches("198.18.0.2", "-W 0.2")
    assert gateway.stop()["totals"]["sent"] > 1000


def test_a_forward_is_reached_from_both_sides(lab):
    """With the changes that the manual gives for hairpins."""
    client, provider, _ = make_hosts(lab)
    client.serve({"file": DOWNLOAD})
    provider.ip("route add 198.51.100.1 via 203.0.113.1")
    config = json.loads(GATEWAY.read_text())
    config["pes"]["nat"]["params"] = {"addresses": ["198.51.100.1"], "forwards": [
        {"proto": "tcp", "port": 8080, "to": "198.18.0.2", "to_port": 80}]}
    config["pes"]["firewall"]["params"]["rules"].append(
        {"action": "allow", "from": "outside", "dst": "198.18.0.2", "proto": "tcp", "dport": 80})
    gateway = lab.netvm(config, "--engine", "interp")
    for host in provider, client:
        assert host.curl("http://198.51.100.1:8080/file") == DOWNLOAD
    gateway.stop()


def test_the_router_alone_serves_both_families(lab):
    client, provider, _ = make_hosts(lab)
    provider.ip("route add 198.18.0.0/24 via 203.0.113.1", "address add fe80::fe/64 dev eth0")
    config = json.loads(GATEWAY.read_text())
    params = config["pes"]["router"]["params"]
    params["interfaces"]["wan"]["mtu"] = 1400
    params["routes"].append({"prefix": "::/0", "via": "fe80::fe%wan"})
    taps = client.tap(), provider.tap()
    router = lab.netvm({"ports": config["ports"],
                        "pes": {"router": {"use": "router", "params": params, "lcores": [0, 1]}},
                        "links": ["lan <-> router.lan", "wan <-> router.wan"]})

    assert client.reaches(SERVER4, "-M dont -s 3000")
    for server, own, provider_address in ((SERVER4, "198.18.0.1", "203.0.113.254"),
                                          (SERVER6, "2001:db8:1::1", "2001:db8:2::fe")):
        assert client.reaches(server) and client.reaches(own, "-s 5000")
        assert hops(client, server) == [own, provider_address, server]
        assert hops(client, own) == [own]
        for size, mtu in (1420, 1400), (1320, 1300):
            client.ping(server, f"-M do -s {size}")
            assert f"mtu {mtu}" in client.ip(f"route get {server}")
        assert client.curl(f"http://[{server}]/file" if ":" in server
                           else f"http://{server}/file") == DOWNLOAD
    assert client.reaches("fe80::ff:fe00:1%eth0")
    assert "router" in client.ip("neighbor show 2001:db8:1::1")
    assert not bad_checksums([frame for tap in taps for frame in tap.drain()])
    drops = router.stop()["drops"]
    assert drops["router/too_big"] == 2 and drops["router/fragmented"] >= 2
