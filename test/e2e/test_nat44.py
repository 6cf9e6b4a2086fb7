"""The stock NAT, case by case. Requirements are cited by RFC."""

import functools

import pytest

from datagrams import ACK, FIN, MACS, RST, SYN
from hosts import bad_checksums
from nat_frames import End, error, fragments, ip, ping, pong, source_of, tagged, tcp, turned, udp
from nat_rig import FORWARDED, INSIDE, OUTSIDE, POOL, SERVER, SMALL, nat_config, replay
from support import netvm, on_both_engines, refusal, run_config, write_config
from traffic import mixed

# With two lcores, these hosts are mapped in different replicas.
A, B = End("198.18.0.2", 5000), End("198.18.0.3", 5000)
PEER, OTHER = End("192.0.2.7", 53), End("192.0.2.8", 54)
ROUTER = "192.0.2.254"
OPENING = [udp(A, PEER), tcp(A, PEER, SYN), ping(A, PEER), udp(B, PEER)]
DEFAULTS = {"addresses": POOL[:1]}
GENERATORS = {side: {"generate": {}} for side in (INSIDE, OUTSIDE)}


def out(sent, expected):
    return (INSIDE, sent), [(OUTSIDE, expected)]


def back(sent, expected):
    return (OUTSIDE, sent), [(INSIDE, expected)]


def hairpin(sent, expected):
    return (INSIDE, sent), [(INSIDE, turned(expected))]


def unchanged(side, frame):
    return out(frame, frame) if side == INSIDE else back(frame, frame)


def dropped(side, frame):
    return (side, frame), []


def check(steps, *arguments, opening=(), **drops):
    """A step is an event with its answers, or seconds to wait. Returns the frames that left."""
    events = [step if isinstance(step, int) else step[0] for step in steps]
    result = replay([(INSIDE, frame) for frame in opening] + events, *arguments)
    answers = result.answers[len(opening):]
    assert answers == [step[1] for step in steps if not isinstance(step, int)]
    assert result.drops == drops
    return [frame for answer in answers for _, frame in answer]


@functools.cache
def opened_ends(lcores):
    answers = replay([(INSIDE, frame) for frame in OPENING], "interp", lcores).answers
    return [source_of(answer[0][1]) for answer in answers]


class Nat:
    """One that has seen OPENING. Replays are repeatable, so its mappings are known."""

    def __init__(self, engine, lcores):
        self.udp, self.tcp, self.ping, self.udp_of_b = opened_ends(lcores)
        self.check = lambda steps, **drops: check(steps, engine, lcores, opening=OPENING, **drops)


@pytest.fixture(params=[("jit", 1), ("interp", 2)], ids=["jit", "interp on two lcores"])
def nat(request):
    return Nat(*request.param)


def test_mapping_and_filtering_are_independent_of_the_peer(nat):
    """4787 REQ-1, 2, 3, 8 and 11; 5382 REQ-1, 3 and 7; 5508 REQ-1."""
    assert nat.udp.address == nat.tcp.address == nat.ping.address and nat.udp.address in POOL
    assert nat.udp != nat.udp_of_b and 40001 <= nat.udp.port <= 40016
    nat.check([
        out(udp(A, OTHER), udp(nat.udp, OTHER)), back(udp(OTHER, nat.udp), udp(OTHER, A)),
        back(udp(End(ROUTER, 9), nat.udp_of_b), udp(End(ROUTER, 9), B)),
        out(tcp(A, OTHER, SYN), tcp(nat.tcp, OTHER, SYN)),
        back(tcp(End(ROUTER, 9), nat.tcp, SYN), tcp(End(ROUTER, 9), A, SYN)),
        out(ping(A, OTHER), ping(nat.ping, OTHER)), back(pong(OTHER, nat.ping), pong(OTHER, A)),
        out(ping(A, PEER, 13), ping(nat.ping, PEER, 13)),
        back(ping(PEER, nat.ping, 14), ping(PEER, A, 14)),
        back(tcp(PEER, FORWARDED, SYN), tcp(PEER, SERVER, SYN)),
        out(tcp(SERVER, PEER, SYN | ACK), tcp(FORWARDED, PEER, SYN | ACK)),
        100_000,
        back(tcp(PEER, FORWARDED), tcp(PEER, SERVER))])


def test_what_is_not_for_the_nat_passes_unchanged(nat):
    ours, unmapped = POOL[0], End(POOL[0], 7)
    others = [frame for frame in mixed(100) if frame[12:14] in (b"\x08\x06", b"\x86\xdd")]
    others += [MACS + b"\x88\x47\x00\x01\x01\x40" + udp(A, PEER)[14:], tagged(others[0], 0x8100)]
    multicast = udp(A, End("224.0.0.251", 5353))
    nat.check([unchanged(side, frame) for side in (INSIDE, OUTSIDE) for frame in others] + [
        unchanged(OUTSIDE, udp(PEER, unmapped)), unchanged(OUTSIDE, tcp(PEER, End(ours, 8), SYN)),
        unchanged(OUTSIDE, ping(End(PEER.address, nat.ping.port), nat.ping)),
        unchanged(INSIDE, pong(nat.ping, End(PEER.address, nat.ping.port))),
        unchanged(OUTSIDE, ip(PEER.address, ours, 47, bytes(8))),
        unchanged(OUTSIDE, error(ROUTER, ours, udp(unmapped, PEER))),
        unchanged(INSIDE, error(ours, PEER.address, udp(PEER, unmapped), 3, 3)),
        unchanged(INSIDE, udp(unmapped, PEER)),
        unchanged(INSIDE, udp(End("0.0.0.0", 68), End("255.255.255.255", 67))),
        unchanged(OUTSIDE, multicast),
        unchanged(INSIDE, udp(End(A.address, 9), End("224.0.0.9", 9))),
        *(unchanged(OUTSIDE, part) for part in fragments(udp(PEER, unmapped, bytes(40)), 16))])


def test_bad_packets_are_dropped_by_name(nat):
    whole, about = udp(A, PEER), udp(nat.udp, PEER)
    damaged = error(ROUTER, nat.udp.address, about)[:-1] + b"?"
    nat.check([
        *(dropped(side, frame) for side in (INSIDE, OUTSIDE) for frame in [
            whole[:13], whole[:30], whole[:-1], tagged(whole[:30], 0x88A8, 0x8100),
            whole[:14] + b"\x44" + whole[15:], whole[:14] + b"\x65" + whole[15:],
            ip(A.address, POOL[0], 17, bytes(7)), ip(A.address, POOL[0], 6, bytes(19)),
            ip(A.address, POOL[0], 1, bytes(7)), error(ROUTER, POOL[0], about, quoted=19)]),
        dropped(OUTSIDE, damaged),  # 5508 REQ-3
        dropped(OUTSIDE, error(ROUTER, POOL[0], about[:24] + b"??" + about[26:])),
        dropped(OUTSIDE, udp(PEER, A)), dropped(OUTSIDE, udp(PEER, End("203.0.113.0", 40001))),
        dropped(INSIDE, ip(A.address, PEER.address, 47, bytes(8))), dropped(INSIDE, pong(A, PEER)),
        dropped(INSIDE, udp(End("127.0.0.1", 1), PEER)), dropped(INSIDE, tcp(B, PEER, RST)),
        dropped(INSIDE, error(A.address, PEER.address, udp(PEER, End(A.address, 1)))),  # REQ-5
        dropped(INSIDE, error(POOL[0], PEER.address, udp(PEER, End(A.address, 1))))],
        malformed_ethernet=2, malformed_ip=10, malformed_udp=2, malformed_tcp=2, malformed_icmp=4,
        bad_checksum=2, not_our_address=2, unsupported=2, bad_source=1, no_mapping=3)


def test_errors_are_translated_with_what_they_quote(nat):
    """Pitfall 1; 4787 REQ-12 and 13; 5382 REQ-9 and 10; 5508 REQ-3b, 3c, 4, 5 and 6."""
    steps = []
    for quoted in None, 28:
        for make, mapped in (udp, nat.udp), (tcp, nat.tcp), (ping, nat.ping):
            answer = pong if make is ping else make
            steps += [
                back(error(ROUTER, mapped.address, make(mapped, PEER), quoted=quoted),
                     error(ROUTER, A.address, make(A, PEER), quoted=quoted)),
                out(error("198.18.0.1", PEER.address, answer(PEER, A), 3, 4, quoted),
                    error(mapped.address, PEER.address, answer(PEER, mapped), 3, 4, quoted))]
    for change in {"options": b"\x01" * 8}, {"with_checksum": False}, {"flags": 0x2000}:
        steps.append(back(error(ROUTER, nat.udp.address, udp(nat.udp, PEER, **change), 12),
                          error(ROUTER, A.address, udp(A, PEER, **change), 12)))
    steps += [out(error(POOL[0], PEER.address, tcp(PEER, SERVER), 3, 1),
                  error(FORWARDED.address, PEER.address, tcp(PEER, FORWARDED), 3, 1))]
    refused = error(A.address, PEER.address, udp(PEER, A), 3, 3)
    steps += [40, out(refused, error(nat.udp.address, PEER.address, udp(PEER, nat.udp), 3, 3)),
              back(udp(PEER, nat.udp), udp(PEER, A)), 20, dropped(INSIDE, refused)]
    assert bad_checksums(nat.check(steps, no_mapping=1)) == []


def test_hairpins_show_the_outside_source(nat):
    """4787 REQ-9; 5382 REQ-8; 5508 REQ-7."""
    large = {"data": bytes(range(40)), "ident": 7}
    nat.check([
        hairpin(udp(A, nat.udp_of_b), udp(nat.udp, B)),
        hairpin(udp(B, nat.udp), udp(nat.udp_of_b, A)),
        hairpin(udp(A, nat.udp), udp(nat.udp, A)),
        hairpin(tcp(A, FORWARDED, SYN), tcp(nat.tcp, SERVER, SYN)),
        hairpin(tcp(SERVER, nat.tcp, SYN | ACK), tcp(FORWARDED, A, SYN | ACK)),
        hairpin(error("198.18.0.1", nat.udp.address, udp(nat.udp, B), 3, 1),
                error(nat.udp_of_b.address, A.address, udp(A, nat.udp_of_b), 3, 1)),
        *map(hairpin, fragments(udp(A, nat.udp_of_b, **large), 16)[::-1],
             fragments(udp(nat.udp, B, **large), 16)[::-1])])


def test_what_is_for_the_pool_never_goes_out(nat):
    """A router sends back what it does not own, so a packet from outside would circle."""
    unmapped = End(POOL[0], 7)
    nat.check([dropped(INSIDE, frame) for frame in [
        udp(A, unmapped), tcp(PEER, unmapped, SYN), ip(PEER.address, POOL[0], 47, bytes(8)),
        error(A.address, POOL[0], udp(unmapped, A)),
        *fragments(udp(A, unmapped, bytes(40), ident=1), 16),
        *fragments(udp(A, unmapped, bytes(40), ident=2), 16)[::-1]]], no_mapping=10)


def test_fragments_in_any_order(nat):
    """Pitfalls 4 and 16; 4787 REQ-14. Fragments are steered without their ports."""
    steps = []
    for ident, order in enumerate([(0, 1, 2), (2, 1, 0), (1, 0, 2), (2, 0, 1)]):
        large = {"data": bytes(range(44)), "ident": ident}
        for way, sent, expected in [
                (out, udp(A, PEER, **large), udp(nat.udp, PEER, **large)),
                (back, udp(PEER, nat.udp, **large), udp(PEER, A, **large)),
                (back, udp(PEER, nat.udp_of_b, **{**large, "ident": ident + 9}),
                 udp(PEER, B, **{**large, "ident": ident + 9})),
                (out, tcp(A, PEER, **large), tcp(nat.tcp, PEER, **large)),
                (back, pong(PEER, nat.ping, **large), pong(PEER, A, **large))]:
            parts = list(map(way, fragments(sent, 24), fragments(expected, 24)))
            steps += [parts[number] for number in order]
    first, *rest = fragments(udp(PEER, nat.udp, bytes(40), ident=99), 16)
    steps += [dropped(OUTSIDE, part) for part in rest]
    steps += [dropped(INSIDE, part) for part in fragments(udp(A, PEER, bytes(40)), 16)[1:]]
    steps += [10, back(first, fragments(udp(PEER, A, bytes(40), ident=99), 16)[0])]
    nat.check(steps, fragment_timeout=4)


def test_held_fragments_are_bounded_and_their_slots_reused(nat):
    def orphans(ident, count):
        return [dropped(INSIDE, ip(A.address, PEER.address, 17, bytes(8), ident=ident,
                                   flags=0x2001 + n))
                for n in range(count)]

    large = {"data": bytes(800), "ident": 5000}
    reverse = list(map(out, fragments(udp(A, PEER, **large), 8),
                       fragments(udp(nat.udp, PEER, **large), 8)))[::-1]
    flood = orphans(0, 130) + [step for ident in range(1, 1001) for step in orphans(ident, 1)]
    nat.check(flood + [out(udp(A, PEER), udp(nat.udp, PEER)), 10] + reverse * 2,
              fragment_no_room=1130 - 1024, fragment_timeout=1024)


def test_checksums_tags_options_padding_and_jumbo_frames(nat):
    """Pitfalls 6, 9, 10 and 11."""
    sums_to_zero = udp(nat.udp, PEER, bytes(2))[40:42]
    assert udp(nat.udp, PEER, sums_to_zero)[40:42] == b"\xff\xff"
    jumbo = bytes(range(256)) * 35
    steps = [out(udp(A, PEER, **change), udp(nat.udp, PEER, **change)) for change in [
        {"with_checksum": False}, {"data": sums_to_zero},
        {"options": b"\x01" * 40}, {"data": jumbo}]]
    steps += [back(udp(PEER, nat.udp, with_checksum=False), udp(PEER, A, with_checksum=False)),
              back(tcp(PEER, nat.tcp, data=jumbo), tcp(PEER, A, data=jumbo)),
              out(tcp(A, PEER) + b"padded", tcp(nat.tcp, PEER) + b"padded"),
              back(error(ROUTER, nat.udp.address, udp(nat.udp, PEER, jumbo)) + b"pad",
                   error(ROUTER, A.address, udp(A, PEER, jumbo)) + b"pad")]
    for tags in [0x8100], [0x88A8, 0x8100]:
        steps += [out(tagged(tcp(A, PEER), *tags), tagged(tcp(nat.tcp, PEER), *tags)),
                  back(tagged(pong(PEER, nat.ping), *tags), tagged(pong(PEER, A), *tags))]
    assert bad_checksums(nat.check(steps)) == []


@on_both_engines
def test_default_timeouts(engine):
    """4787 REQ-5 and 6; 5382 REQ-2 and 5; 5508 REQ-2. Free ports are kept."""
    def ends(port):
        return End(A.address, port), End(POOL[0], port)

    def talk(port, script):
        inner, outer = ends(port)
        return [out(tcp(inner, peer, flags), tcp(outer, peer, flags)) if way is out
                else back(tcp(peer, outer, flags), tcp(peer, inner, flags))
                for way, flags, peer in ((*step, PEER)[:3] for step in script)]

    def lasts(seconds, make, port):
        inner, outer = ends(port)
        return [seconds, back(make(PEER, outer), make(PEER, inner)),
                seconds // 16 + 3, unchanged(OUTSIDE, make(PEER, outer))]

    opened = [(out, SYN), (back, SYN | ACK), (out, ACK)]
    closed = opened + [(out, FIN | ACK), (back, FIN | ACK)]
    inner, outer = ends(2000)
    steps = [out(udp(inner, PEER), udp(outer, PEER)), 299] * 2
    steps += [out(udp(inner, PEER), udp(outer, PEER)), *lasts(300, udp, 2000),
              out(ping(inner, PEER), ping(outer, PEER)), *lasts(60, pong, 2000)]
    for port, (seconds, script) in enumerate([
            (240, [(out, SYN)]), (7440, opened), (240, closed), (240, opened + [(back, RST)]),
            (7440, [(out, SYN), (back, SYN), (out, SYN | ACK), (back, SYN | ACK)]),
            (7440, opened + [(out, FIN | ACK)] * 2), (7440, opened + [(back, RST, OTHER)]),
            (7440, closed + opened), (240, [(out, SYN), (back, SYN | ACK, OTHER)]),
            (7440, opened + [(out, SYN, OTHER)] + closed), (7440, [(out, ACK)]),
            (7440, closed + [(back, SYN, OTHER), (out, SYN | ACK, OTHER)])], 3000):
        steps += talk(port, script) + lasts(seconds, tcp, port)
    check(steps, engine, 1, DEFAULTS)


@on_both_engines
def test_a_full_table_keeps_its_flows_and_is_reused(engine):
    """Pitfall 15."""
    def flows(network):
        return [(INSIDE, udp(End(f"{network}.{n}", 1), PEER)) for n in range(65)]

    first = flows("198.18.1")
    result = replay(first + [40] + first + [60] + flows("198.18.2"), engine, 1)
    ends = [source_of(answer[0][1]) if answer else None for answer in result.answers]
    before, again, after = ends[:65], ends[65:130], ends[130:]
    assert before == again and len(set(before) - {None}) == 48 and set(before) == set(after)
    assert result.drops == {"no_port": 3 * 17}

    first = [(INSIDE, make(End(f"198.18.1.{n}", 1), PEER))
             for n in range(33) for make in (udp, ping)]
    result = replay(first[:65] + [20] + first[:65] + [60] + first[64::-1], engine, 1)
    assert [len(answer) for answer in result.answers] == ([1] * 64 + [0]) * 3
    assert result.answers[:65] == result.answers[65:130] and result.drops == {"table_full": 3}


def test_a_host_at_its_limit_is_told_so_and_others_go_on():
    """5508 REQ-8."""
    params = {**DEFAULTS, "max_flows_per_host": 2, "icmp_rate": 10}
    frames = [udp(End(A.address, port), PEER) for port in range(2000, 2100)] + [udp(B, PEER)]
    result = replay([(INSIDE, frame) for frame in frames], "interp", 1, params)
    sent = [pair for answer in result.answers for pair in answer]
    assert [side for side, _ in sent] == [OUTSIDE] * 2 + [INSIDE] * 50 + [OUTSIDE]
    expected = turned(error(POOL[0], A.address, frames[2], 3, 13))
    assert sent[2][1][:14] + sent[2][1][26:] == expected[:14] + expected[26:]
    assert result.drops == {"host_limit": 98}


def test_a_flood_of_new_flows_is_refused_once_the_table_is_full():
    flood = {"generate": {"flows": 200_000, "count": 400_000}}
    config = nat_config(DEFAULTS, 1, {INSIDE: flood, OUTSIDE: {"write": "/dev/null"}})
    config["links"][1] = "nat.outside -> outside"
    stats = run_config(config)
    ports = 65536 - 1024
    assert stats["ports"][OUTSIDE]["tx_packets"] == 2 * ports
    assert stats["drops"] == {"nat/no_port": 400_000 - 2 * ports}


@pytest.mark.parametrize("change, message", [
    ({"addresses": []}, "addresses: give at least one"),
    ({"addresses": ["203.0.113.1", "203.0.113.256"]}, "addresses[1]: "),
    ({"addresses": ["203.0.112.0/23"]}, "addresses[0]: the pool"),
    ({"addresses": ["203.0.113.0/29", "203.0.113.4"]}, "addresses[1]: it overlaps"),
    ({"addresses": ["203.0.113.1/24"]}, "addresses[0]: it has bits set past its length"),
    ({"addresses": ["224.0.0.1"]}, "addresses[0]: expected a unicast"),
    ({"max_flow": 1}, "max_flows"),
    ({"last_port": 9}, "last_port: "),
    ({"timeouts": {"udp": 0}}, "timeouts.udp: "),
    ({"forwards": [{"proto": "icmp", "port": 1, "to": "10.0.0.1"}]}, "forwards[0].proto: "),
    ({"forwards": [{"proto": "tcp", "port": 1}]}, "forwards[0].to: "),
    ({"forwards": [{"proto": "tcp", "port": 1, "to": POOL[0]}]}, "forwards[0].to: "),
    ({"forwards": [{"proto": "tcp", "port": 1, "to": "10.0.0.1", "address": "10.0.0.2"}]},
     "forwards[0].address: "),
    ({"forwards": [{"proto": "udp", "port": 1, "to": f"10.0.0.{n}"} for n in (1, 2)]},
     "forwards[1].port: "),
    ({"forwards": [{"proto": "udp", "port": n, "to": "10.0.0.1", "to_port": 1} for n in (1, 2)]},
     "forwards[1].to_port: ")])
def test_wrong_parameters_are_named(change, message):
    complaint = refusal("check", write_config(nat_config({**SMALL, **change}, 1, GENERATORS)))
    assert "pes.nat.params." in complaint and message in complaint


def test_the_longest_lists_are_accepted():
    forwards = [{"proto": "tcp", "address": f"198.19.{n}.1", "port": 80, "to": "10.0.0.1",
                 "to_port": n + 1} for n in range(128)]
    params = {"addresses": [f"198.19.{n}.1" for n in range(256)], "forwards": forwards}
    netvm("check", write_config(nat_config(params, 1, GENERATORS)))
    forwards.append(forwards[0])
    assert "at most 128" in refusal("check", write_config(nat_config(params, 1, GENERATORS)))
