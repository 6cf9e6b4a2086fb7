"""The JSON Schema for configs, against netvm's own judgement."""

import copy
import json
import re
from pathlib import Path

import jsonschema

from support import CONFIGS, FORWARD, ROOT, SHARED, needs_shared, netvm, refusal, write_config

SCHEMA = json.loads((ROOT / "packaging" / "config.schema.json").read_text())
DEFINITIONS = SCHEMA["$defs"]
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)
GOOD = {"ports": {"a": {"generate": {}}, "b": {"interface": "eth0"}, "c": {"device": "net_null0"},
                  "d": {"vi": {"address": "192.0.2.1/24", "peers": ["192.0.2.2"]}}},
        "pes": {"p": FORWARD}, "links": ["a -> p -> b", "d <-> c"], "runtime": {}}
# Where each kind of object lies in GOOD.
OBJECTS = {"": SCHEMA, "runtime.": SCHEMA["properties"]["runtime"], "pes.p.": DEFINITIONS["pe"],
           "ports.a.generate.": DEFINITIONS["profile"], "ports.c.": DEFINITIONS["device"],
           "ports.d.vi.": DEFINITIONS["vi_wire"]}
WRONG = [
    ("version", 2), ("links", "a -> b"), ("links", ["a b"]), ("port", {}), ("ports.a", {}),
    ("ports.x y", {"socket": {}}), ("ports.b.mtu", 1500), ("ports.b.driver", "xdp"),
    ("ports.b.interface", "x" * 16), ("ports.c.read", "in.pcap"), ("ports.c.promiscuous", "yes"),
    ("ports.a.generate.size", "huge"), ("ports.a.generate.loops", 2),
    ("ports.a.generate.src_mac", "02:00"), ("ports.a.generate.payload", {}),
    ("pes.p.filter", "udp"), ("pes.p.lcore", 64), ("pes.p.lcore", 0.5), ("pes.p.lcores", [1, 1]),
    ("pes.p", {**FORWARD, "lcore": 0, "lcores": [0]}), ("pes.p", {"filter": "udp", "params": {}}),
    ("pes.p", {"use": "nat"}), ("pes.p", {"queue": {"capacity": 0}}), ("coprocessors", {"t": 1}),
]


def changed(path, value):
    config = place = copy.deepcopy(GOOD)
    *outer, key = path.split(".")
    for name in outer:
        place = place[name]
    place[key] = value
    return config


def validate_all(paths):
    configs = [config for config in (json.loads(path.read_text()) for path in paths)
               if "links" in config]
    assert configs
    for config in configs:
        VALIDATOR.validate(config)


def test_every_shipped_config_is_valid():
    VALIDATOR.check_schema(SCHEMA)
    validate_all(path for name in ("configs", "examples", "deploy")
                 for path in (ROOT / name).rglob("*.json"))
    assert DEFINITIONS["pe"]["properties"]["use"]["enum"] == sorted(
        path.stem for path in CONFIGS.glob("*.phonepl"))


def test_the_configs_of_the_manual_are_accepted():
    pages = "".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    texts = [text for text in re.findall(r"```json\n(.*?)```", pages, re.S)
             if '"ports"' in text and '"links"' in text and '"program"' not in text]
    assert len(texts) > 10
    for text in texts:
        config = json.loads(text if text.startswith("{") else f"{{{text}}}")
        VALIDATOR.validate(config)
        netvm("check", write_config(config))


@needs_shared
def test_every_shared_example_is_valid():
    validate_all(Path(SHARED, "examples").glob("*.json"))


def test_both_accept_a_config_that_names_the_schema():
    config = changed("$schema", "/usr/share/netvm/config.schema.json")
    VALIDATOR.validate(config)
    netvm("check", write_config(config))


def test_both_refuse_wrong_configs():
    for path, value in WRONG:
        config = changed(path, value)
        assert not VALIDATOR.is_valid(config), path
        refusal("check", write_config(config))


def keys_known_at(path):
    message = refusal("check", write_config(changed(path + "z" * 30, 1)))
    return set(re.findall(r"[$\w]+", message.partition("the choices are")[2]))


def test_both_know_the_same_keys():
    ports = {key for kind in DEFINITIONS["port"]["allOf"]
             for key in DEFINITIONS[kind["then"]["$ref"].split("/")[-1]]["properties"]}
    for path, schema in OBJECTS.items():
        assert keys_known_at(path) == (ports if path == "ports.c." else set(schema["properties"]))


def test_both_have_the_same_ranges():
    for path, schema in OBJECTS.items():
        for key, rule in schema["properties"].items():
            if rule.get("type") == "integer" and key != "loops":
                message = refusal("check", write_config(changed(path + key, -1)))
                assert f"from {rule['minimum']} to {rule['maximum']}," in message
