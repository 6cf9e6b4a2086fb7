"""What a release stored and offered, kept in test/data so that later ones can be held to it."""

import hashlib
import json
import re
import subprocess
import tarfile
from pathlib import Path

from estimating import NF_TOP
from support import CONFIGS, NETVM, ROOT, netvm, read_stats

DATA = ROOT / "test" / "data"
BUILD = Path(NETVM).parent


def output(*command):
    return subprocess.check_output(command, text=True)


def unpack(archive):
    with tarfile.open(archive) as contents:
        contents.extractall()


def compile_c(source, target, *flags):
    is_sanitized = "libasan" in output("ldd", NETVM)
    subprocess.run(["cc", source, "-o", target, f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", *flags,
                    *["-fsanitize=address,undefined"] * is_sanitized], check=True)
    return f"./{target}"


def key_paths(value, path):
    """Names each key of a JSON value, with its kind."""
    if isinstance(value, dict):
        return {found for key in value for found in key_paths(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    return {f"{path}: {'text' if isinstance(value, str) else 'number'}"}


def replay(config, engine):
    """Runs a stored config. Returns what each NetPE did, and the keys of the JSON written."""
    netvm("run", config, "--engine", engine, "--stats", "stats.json", "--maps", "maps.json")
    stats, done = read_stats(held=None), {}
    for name, pe in json.loads(Path(config).read_text())["pes"].items():
        done[name] = {key: stats["pes"][name][key] for key in ("packets_out", "counters")}
        drops = {reason: n for reason, n in stats["drops"].items() if reason.startswith(f"{name}/")}
        done[name]["drops"] = drops
        # A later stock function may choose other ports and backends.
        if "use" not in pe:
            done[name]["sent"] = {path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:16]
                                  for path in Path("out").glob(f"{name}.*")}
    keys = key_paths(json.loads(Path("maps.json").read_text()), "maps")
    for section in "ports", "pes", "coprocessors":
        stats[section] = [{**entry, "counters": {}, "faults": {}}
                          for entry in stats[section].values()]
    return done, keys | key_paths({**stats, "drops": {}}, "stats")


def options():
    commands = [(NETVM, command) for command in (
        "run", "filter", "check", "compile", "ctl", "graph", "traffic", "doctor", "ctl stats",
        "ctl config", "ctl reload", "ctl table", "ctl trace", "ctl capture", "ctl placement")]
    commands += [(NF_TOP, command) for command in ("", "train record", "train fit")]
    return {f"{Path(program).name} {command} {option}" for program, command in commands
            for option in re.findall(r"(?<![\w-])--?[a-z][a-z-]*",
                                     output(program, *command.split(), "--help"))}


def config_keys(schema):
    if isinstance(schema, list):
        return {key for item in schema for key in config_keys(item)}
    if not isinstance(schema, dict):
        return set()
    own = {*schema.get("properties", ()), *schema.get("enum", ())}
    return own | config_keys(list(schema.values()))


def c_interface():
    """A coprocessor's header may move on to another version, so a stored example stands for it."""
    headers = "".join((ROOT / "include" / name).read_text() for name in ("netvm.h", "netvm_vi.h"))
    values = re.findall(r"^(?:    |#define )(NETVM_\w+)(?:,| )", headers, re.M)
    for name, body in re.findall(r"^(struct \w+) \{(.*?)^\};", headers, re.M | re.S):
        plain = re.sub(r"/\*.*?\*/|(?<=\))\(.*?\)", "", body, flags=re.S)
        values += [f"sizeof({name})", *(f"offsetof({name}, {field})"
                                        for field in re.findall(r"(\w+)\)?[;,]", plain))]
    prints = "".join(f'printf("{value} = %ld\\n", (long){value});' for value in values)
    Path("values.c").write_text("#include <netvm.h>\n#include <netvm_vi.h>\n#include <stdio.h>\n"
                                f"int main(void) {{ {prints} }}")
    symbols = [f"{library} {symbol}" for library in ("libnetvm.so.1", "libnetvm-vi.so.1")
               for symbol in output("nm", "-D", "--defined-only", "-j", BUILD / library).split()]
    return {*symbols, *output(compile_c("values.c", "values", f"-I{ROOT}/include")).splitlines()}


def languages():
    table = (ROOT / "lib/lang/netil/opcodes.c").read_text()
    names = {f"NetIL {mnemonic}" for mnemonic in re.findall(r'^    \{"(.*?)"', table, re.M)}
    database = "".join(path.read_text() for path in CONFIGS.rglob("*.xml"))
    for protocol, body in re.findall(r'<protocol name="(\w+)"(.*?)</protocol>', database, re.S):
        names |= {f"NetPDL {protocol}.{field}"
                  for field in re.findall(r'<field [^>]*\bname="(\w+)"', body)}
    for path in CONFIGS.glob("*.phonepl"):
        parts = "".join(part.read_text() for part in [path, *CONFIGS.glob(f"{path.stem}/*")])
        names |= {f"{path.stem} parameter {name}"
                  for name in re.findall(r"^\s*param \S+ (\w+)", parts, re.M)}
    return names


def offered_names():
    schema = json.loads((ROOT / "packaging/config.schema.json").read_text())
    parts = {**schema.pop("$defs"), "top": schema}
    keys = {f"config {name} {key}" for name, part in parts.items() for key in config_keys(part)}
    return options() | keys | c_interface() | languages()
