"""A client meets each limit that docs/vi.md states, while the runtime's memory is capped."""

import contextlib
import re
import subprocess
from pathlib import Path

import pytest

from support import NETVM, ROOT
from vi import MAX_MESSAGE, READ, SEND, WRITE, Failure, Nic, Queue, Raw, call, join
from vi_runs import SLEEPY, unharmed

ARENAS = 64 * Raw.ARENA  # address space, which the clients' queues hardly touch


def stated(row):
    [text] = re.findall(rf"^\| {row} \| (.*) \|$", (ROOT / "docs" / "vi.md").read_text(), re.M)
    return [int(number.replace(",", "")) for number in re.findall(r"\d+(?:,\d{3})*", text)]


def sizes(pid):
    """Of its address space, and of what is resident."""
    return [4096 * int(pages) for pages in Path(f"/proc/{pid}/statm").read_text().split()[:2]]


def cap(run, more):
    """Returns whether it could: AddressSanitizer does not work under a cap."""
    if b"libasan" in Path(NETVM).read_bytes()[:1 << 17]:
        return False
    pid = run.process.pid
    subprocess.run(["prlimit", f"--pid={pid}", f"--as={sizes(pid)[0] + more}"], check=True)
    return True


def count_until(complaint, make):
    made = []
    with pytest.raises(Failure, match=complaint):
        while len(made) < 5000:
            made.append(make())
    return made


def meet_the_limits_on_memory(nic):
    *_, most_regions = stated("For each: VIs, completion queues, regions")
    address = nic.alloc(1 << 30)
    before = sizes("self")[1]
    with pytest.raises(Failure, match="limit: .* 2 MiB; vi.memory_mib"):
        nic.region(1 << 30, address=address)
    assert sizes("self")[1] - before < 64 << 20
    regions = count_until("limit: .* 2 MiB", lambda: nic.region(1 << 20, address=address))
    assert len(regions) == 2
    with pytest.raises(Failure, match="still registered"):
        call("free", nic.pointer, address)

    near, _ = join(nic.vi(), nic.vi(), "long")
    assert stated("A message, read or write") == [MAX_MESSAGE]
    assert near.do(WRITE, regions[0][:MAX_MESSAGE], remote=regions[1][:]) == ("ok", MAX_MESSAGE)
    for op in SEND, WRITE, READ:
        assert near.do(op, regions[0][:MAX_MESSAGE + 1], remote=regions[1][:]) == ("too_long", 0)

    for region in regions:
        region.deregister()
    with pytest.raises(Failure, match="bad_handle"):
        regions[0].deregister()
    with pytest.raises(Failure, match="bad_range: .* netvm_vi_alloc"):
        nic.region(2, address=address + (1 << 30) - 1)
    for size in 0, 2**64 - 1:
        with pytest.raises(Failure, match=f"cannot allocate {size} bytes"):
            nic.alloc(size)
    assert len(count_until(f"{most_regions} regions",
                           lambda: nic.region(1, address=address))) == most_regions


def meet_the_limits_on_queues(nic):
    most_vis, most_cqs, _ = stated("For each: VIs, completion queues, regions")
    depth, places = stated("A queue's depth; a completion queue's places")
    mib, per_descriptor, per_place = stated("For each: memory for queues")
    with pytest.raises(Failure, match=f"up to {places} places"):
        Queue(nic, places + 1)
    cq = Queue(nic, 1 << 21)
    with pytest.raises(Failure, match=f"at most {depth}"):
        nic.vi(depth + 1, cq=cq)
    large = count_until(f"fit in {mib} MiB", lambda: nic.vi(depth, cq=cq))
    assert len(large) == ((mib << 20) - (per_place << 21)) // (2 * depth * per_descriptor)
    for vi in large:
        vi.destroy()
    assert len(count_until(f"{most_vis} VIs", lambda: nic.vi(1, cq=cq))) == most_vis
    with pytest.raises(Failure, match="still has VIs"):
        call("cq_destroy", cq.pointer)
    queues = count_until(f"{most_cqs} completion queues", lambda: Queue(nic, 1))
    assert len(queues) == most_cqs - 1
    call("cq_destroy", queues[0].pointer)
    Queue(nic, 1)

    # The runtime does not rely on the library's checks.
    with Raw().hello() as raw:
        assert raw.ask("create_cq", offset=4096, capacity=places + 1) == "limit"
        assert raw.ask("create_cq", offset=Raw.ARENA - 128) == "limit"
        assert raw.ask("create_cq", offset=4096) == "ok"
        assert raw.ask("create", offset=8192, receive_depth=depth + 1) == "limit"


def test_each_limit_is_as_stated_and_is_for_one_client():
    with unharmed({"vi": {"memory_mib": 2}, "runtime": SLEEPY}) as run, Nic() as one, Nic() as two:
        cap(run, ARENAS)
        meet_the_limits_on_memory(one)
        meet_the_limits_on_queues(two)
        [most] = stated("Clients")
        with contextlib.ExitStack() as stack:
            others = count_until(f"{most} clients", lambda: stack.enter_context(Nic()))
            assert len(others) == most - 3 and others[0].region(2 << 20) and others[0].vi()
        if cap(run, Raw.ARENA // 2):
            with pytest.raises(Failure, match="the runtime cannot map the memory"):
                Nic()
