"""The generate port against testpmd's flowgen, both sending to net_null."""

import shutil
from typing import Callable

from forwarding import MBUFS, no_transparent_pages, testpmd
from measuring import SECONDS, Json, Row, WrongResult, eal_options, from_pairs, mpps_sent, run_netvm
from pcaps import payloads

FLOWS = 1000
SIZE = 64
PAIRS = 11
NULL = "net_null0"
WRITER = "net_pcap0,tx_pcap=out.pcap"
CHECK_SECONDS = 0.02
PEER = "testpmd flowgen"


def ours(device: str, seconds: float) -> float:
    config: Json = {"ports": {"source": {"generate": {"flows": FLOWS, "size": SIZE}},
                              "nic": {"device": device}},
                    "links": ["source -> nic"], "runtime": {"mbufs": MBUFS}}
    return mpps_sent(run_netvm(config, seconds, eal_options(1)))


def check_flows(who: str, run: Callable[[], object]) -> None:
    run()
    packets = payloads("out.pcap")[:10 * FLOWS]
    if len({packet[26:38] for packet in packets}) != FLOWS:
        raise WrongResult(f"{who} did not send {FLOWS} flows")
    if any(len(packet) != SIZE or int.from_bytes(packet[14:34], "big") % 0xffff
           for packet in packets):
        raise WrongResult(f"{who} sent a wrong size or checksum")


def fastest_options() -> list[str]:
    """flowgen counts an FCS that it leaves out. It also receives, which `no-rx` makes free."""
    pool = ["--mp-alloc=anon", "--no-iova-contig"] if "--no-huge" in eal_options(1) else []
    candidates = [["--forward-mode=flowgen", f"--flowgen-flows={FLOWS}", f"--txpkts={SIZE + 4}",
                   f"--burst={burst}", *pool] for burst in (32, 64, 128)]
    return max(candidates, key=lambda options: testpmd(NULL + ",no-rx=1", 0.3, options))


@no_transparent_pages()
def generator() -> Row:
    check_flows("netvm", lambda: ours(WRITER, CHECK_SECONDS))
    if not shutil.which("dpdk-testpmd"):
        return Row(PEER, "Mpps", ours(NULL, SECONDS), None, None, 1)
    options = fastest_options()
    check_flows("testpmd", lambda: testpmd(WRITER, CHECK_SECONDS, options))
    return from_pairs(PEER, 1, [(ours(NULL, SECONDS), testpmd(NULL + ",no-rx=1", SECONDS, options))
                                for _ in range(PAIRS)])


BENCHMARKS = {"generator": generator}
