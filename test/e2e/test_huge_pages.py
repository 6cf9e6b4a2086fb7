"""Transparent huge pages, which stand in for reserved ones."""

import re
from pathlib import Path

import pytest

from support import Running, ctl, refusal

pytestmark = pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(),
                                reason="the kernel has no transparent huge pages")


def advised_sizes(run):
    """In kB, of each mapping that asks for huge pages."""
    mappings = re.findall(r"^Size: +(\d+) kB$.*?^VmFlags:([^\n]*)",
                          Path(f"/proc/{run.process.pid}/smaps").read_text(), re.M | re.S)
    return [int(size) for size, flags in mappings if " hg" in flags]


def test_dpdks_heap_asks_for_them():
    config = {"ports": {"in": {"generate": {"rate": 10}}, "out": {"device": "net_null0"}},
              "links": ["in -> out"]}
    with Running(config, "--", "--no-huge", "-m", "200") as run:
        assert 200 << 10 in advised_sizes(run)
        assert "maps netvm's memory takes a restart" in refusal(
            "ctl", "reload", "--set", "ports.out.device=net_virtio_user0,path=vhost.sock")
        assert "DPDK made no port" in refusal("ctl", "reload", "--set", "ports.out.device=net_nul0")


def test_a_table_asks_for_them_only_while_it_lives():
    """The kernel would otherwise go on filling the memory that a reload gave back."""
    config = {"ports": {"in": {"generate": {"rate": 10}}, "out": {"device": "net_null0"}},
              "pes": {"nat": {"use": "nat44",
                              "params": {"addresses": ["203.0.113.1"], "max_flows": 65536}}},
              "links": ["in <-> nat.inside", "nat.outside <-> out"]}
    with Running(config, "--engine", "interp", "--", "--no-huge", "-m", "400") as run:
        def advised_with(max_flows):
            ctl("reload", "--set", f"pes.nat.params.max_flows={max_flows}")
            return sum(advised_sizes(run))

        first = sum(advised_sizes(run))
        for max_flows in 100000, 200000, 150000:
            assert advised_with(max_flows) > first
            assert advised_with(65536) == first
