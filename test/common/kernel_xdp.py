"""The kernel as an oracle for XDP objects: BPF_PROG_TEST_RUN, with nothing attached or pinned.

    with KernelXdp("x.o") as kernel:
        kernel.update("blocked", key, value)
        verdict, data = kernel.run(packet)
        contents = kernel.dump("blocked")
"""

import ctypes
import errno
import functools
import os
import platform
import struct
import subprocess
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

ABORTED, DROP, PASS, TX, REDIRECT = range(5)
(HASH, ARRAY, PROG_ARRAY, PERF_EVENT_ARRAY, PERCPU_HASH, PERCPU_ARRAY, LRU_HASH, LRU_PERCPU_HASH,
 LPM_TRIE, ARRAY_OF_MAPS, HASH_OF_MAPS, DEVMAP, DEVMAP_HASH, RINGBUF) = (
    1, 2, 3, 4, 5, 6, 9, 10, 11, 12, 13, 14, 25, 27)
PER_CPU = (PERCPU_HASH, PERCPU_ARRAY, LRU_PERCPU_HASH)
PROGRAM_TYPE_XDP = 6
LOG_SIZE = 1 << 20
LARGEST_FRAME = 1 << 16

RecordCallback = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)


class Outcome(NamedTuple):
    verdict: int
    data: bytes


class RunOptions(ctypes.Structure):
    """libbpf's bpf_test_run_opts."""
    _fields_ = [("size", c_size_t), ("data_in", c_char_p), ("data_out", c_void_p),
                ("data_size_in", c_uint32), ("data_size_out", c_uint32), ("ctx_in", c_char_p),
                ("ctx_out", c_void_p), ("ctx_size_in", c_uint32), ("ctx_size_out", c_uint32),
                ("retval", c_uint32), ("repeat", c_int), ("duration", c_uint32),
                ("flags", c_uint32)]


@functools.cache
def libbpf() -> Any:
    library = ctypes.CDLL("libbpf.so.1", use_errno=True)
    for name in ("bpf_object__open_file", "bpf_object__next_program", "bpf_object__next_map",
                 "ring_buffer__new"):
        # A subclass is not turned into an int, so it can be passed back as it is.
        getattr(library, name).restype = type("Handle", (c_void_p,), {})
    for name in ("bpf_program__name", "bpf_program__section_name", "bpf_map__name"):
        getattr(library, name).restype = c_char_p
    library.libbpf_set_print(None)
    return library


def why_unavailable() -> str | None:
    """A reason to skip, or None if this process may load programs."""
    passing = struct.pack("<BBhiBBhi", 0xb7, 0, 0, PASS, 0x95, 0, 0, 0)
    program = libbpf().bpf_prog_load(PROGRAM_TYPE_XDP, None, b"GPL", passing, c_size_t(2), None)
    if program < 0:
        return f"the kernel loads no XDP program for this user: {os.strerror(-program)}"
    os.close(program)
    return None


def compile_xdp(source: Path | str, output: Path | str, *options: str) -> Path:
    """Compiles a C file as users do."""
    subprocess.run(["clang", "-O2", "-g", "-target", "bpf",
                    f"-I/usr/include/{platform.machine()}-linux-gnu", *options, "-c", str(source),
                    "-o", str(output)], check=True)
    return Path(output)


def checked(result: int, what: str) -> int:
    if result < 0:
        raise OSError(-result, f"{what}: {os.strerror(-result)}")
    return result


class KernelXdp:
    """An object in the kernel. `program` is a function's or a section's name.

    `data` has initial bytes by section, such as {".rodata": b"..."}. Global data is a map of its
    section's name. The calling thread keeps to one CPU meanwhile, and per-CPU maps are read and
    written as that CPU sees them.
    """

    def __init__(self, path: Path | str, program: str | None = None,
                 data: dict[str, bytes] | None = None) -> None:
        self.bpf = libbpf()
        self.cpus = os.sched_getaffinity(0)
        self.cpu = min(self.cpus)
        self.object = self.bpf.bpf_object__open_file(os.fsencode(path), None)
        if not self.object:
            checked(-ctypes.get_errno(), f"cannot open {path}")
        self.programs = self._members("program")
        self.maps = {name[name.find("."):] if self.bpf.bpf_map__is_internal(handle) else name:
                     handle for name, handle in self._members("map").items()}
        try:
            [self.program] = [
                name for name, handle in self.programs.items()
                if program in (None, name, self.bpf.bpf_program__section_name(handle).decode())]
            self._load(data or {})
        except (OSError, ValueError):
            self.close()
            raise
        os.sched_setaffinity(0, {self.cpu})

    def _members(self, kind: str) -> dict[str, Any]:
        members, handle = {}, None
        while handle := getattr(self.bpf, f"bpf_object__next_{kind}")(self.object, handle):
            members[getattr(self.bpf, f"bpf_{kind}__name")(handle).decode()] = handle
        return members

    def _load(self, data: dict[str, bytes]) -> None:
        log = ctypes.create_string_buffer(LOG_SIZE)
        for handle in self.programs.values():
            self.bpf.bpf_program__set_type(handle, PROGRAM_TYPE_XDP)
            self.bpf.bpf_program__set_log_buf(handle, log, c_size_t(LOG_SIZE))
        for handle in self.maps.values():
            self.bpf.bpf_map__set_pin_path(handle, None)
        for name, contents in data.items():
            checked(self.bpf.bpf_map__set_initial_value(self.maps[name], contents,
                                                        c_size_t(len(contents))), name)
        status = self.bpf.bpf_object__load(self.object)
        checked(status, f"the kernel refuses the object\n{log.value.decode()[-3000:]}")

    def close(self) -> None:
        self.bpf.bpf_object__close(self.object)
        os.sched_setaffinity(0, self.cpus)

    def __enter__(self) -> "KernelXdp":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _test_run(self, packet: bytes, repeat: int, ifindex: int) -> tuple[RunOptions, bytes]:
        out = ctypes.create_string_buffer(LARGEST_FRAME)
        options = RunOptions(size=ctypes.sizeof(RunOptions), data_in=packet,
                             data_size_in=len(packet), data_out=ctypes.addressof(out),
                             data_size_out=LARGEST_FRAME, repeat=repeat)
        if ifindex:
            options.ctx_in = context = struct.pack("6I", 0, len(packet), 0, ifindex, 0, 0)
            options.ctx_size_in = len(context)
        checked(self.bpf.bpf_prog_test_run_opts(self.program_fd(self.program), byref(options)),
                "BPF_PROG_TEST_RUN")
        return options, ctypes.string_at(out, options.data_size_out)

    def run(self, packet: bytes, ifindex: int = 0) -> Outcome:
        """The kernel takes frames of 14 bytes or more. They come from loopback by default."""
        options, data = self._test_run(packet, 1, ifindex)
        return Outcome(options.retval, data)

    def nanoseconds(self, packet: bytes, repeat: int) -> int:
        """The mean time of one run, as the kernel rounds it."""
        return int(self._test_run(packet, repeat, 0)[0].duration)

    def program_fd(self, name: str) -> int:
        """A value for a program array, as `map_fd` is one for a map of maps."""
        return int(self.bpf.bpf_program__fd(self.programs[name]))

    def map_fd(self, name: str) -> int:
        return int(self.bpf.bpf_map__fd(self.maps[name]))

    def map_type(self, name: str) -> int:
        return int(self.bpf.bpf_map__type(self.maps[name]))

    def _value_layout(self, name: str) -> tuple[int, int, int]:
        """A value's size, where this CPU's lies in the kernel's buffer, and that buffer's size."""
        size = self.bpf.bpf_map__value_size(self.maps[name])
        if self.map_type(name) not in PER_CPU:
            return size, 0, size
        stride = -(-size // 8) * 8
        return size, stride * self.cpu, stride * self.bpf.libbpf_num_possible_cpus()

    def update(self, name: str, key: bytes, value: bytes, flags: int = 0) -> None:
        size, start, total = self._value_layout(name)
        assert (len(key), len(value)) == (self.bpf.bpf_map__key_size(self.maps[name]), size)
        padded = (bytes(start) + value).ljust(total, b"\0")
        checked(self.bpf.bpf_map_update_elem(self.map_fd(name), key, padded, c_uint64(flags)), name)

    def lookup(self, name: str, key: bytes) -> bytes | None:
        size, start, total = self._value_layout(name)
        value = ctypes.create_string_buffer(total)
        status = self.bpf.bpf_map_lookup_elem(self.map_fd(name), key, value)
        if status == -errno.ENOENT:
            return None
        checked(status, name)
        return value.raw[start:start + size]

    def _dump_array(self, name: str) -> dict[bytes, bytes]:
        size, start, total = self._value_layout(name)
        count = self.bpf.bpf_map__max_entries(self.maps[name])
        keys, values = (ctypes.create_string_buffer(count * each) for each in (4, total))
        checked(self.bpf.bpf_map_lookup_batch(self.map_fd(name), None, byref(c_uint64()), keys,
                                              values, byref(c_uint32(count)), None), name)
        contents, zeros = values.raw[start:], bytes(size)
        return {struct.pack("=I", index): value for index in range(count)
                if (value := contents[index * total:index * total + size]) != zeros}

    def dump(self, name: str) -> dict[bytes, bytes]:
        """Every entry. An array's values of all zeros are left out."""
        if self.map_type(name) in (ARRAY, PERCPU_ARRAY):
            return self._dump_array(name)
        entries, key = {}, None
        following = ctypes.create_string_buffer(self.bpf.bpf_map__key_size(self.maps[name]))
        while self.bpf.bpf_map_get_next_key(self.map_fd(name), key, following) == 0:
            key = following.raw
            value = self.lookup(name, key)
            if value is not None:
                entries[key] = value
        return entries

    def records(self, name: str) -> list[bytes]:
        """Takes what a ring buffer holds."""
        records = []

        def take(_: int, data: int, size: int) -> int:
            records.append(ctypes.string_at(data, size))
            return 0

        callback = RecordCallback(take)
        reader = self.bpf.ring_buffer__new(self.map_fd(name), callback, None, None)
        checked(self.bpf.ring_buffer__consume(reader) if reader else -ctypes.get_errno(), name)
        self.bpf.ring_buffer__free(reader)
        return records
