"""Slips that are common in files that people write or export."""

import pytest

from support import netvm, refusal, write, write_config


@pytest.mark.parametrize("text, advice", [
    ('{"ports": {},\n }', "remove the comma before it"),
    ('{"links": ["a -> b",]}', "remove the comma before it"),
    ('// mine\n{}', "JSON has no comments"), ('{ # mine\n}', "JSON has no comments"),
    (" \r\n", "the file is empty"), ('{"ports": }', "near '}'"),
    ('{"links": ["a\\u0000"]}', "a string cannot hold \\u0000")])
def test_bad_json_comes_with_advice(text, advice):
    assert refusal("check", write("config.json", text)).endswith(advice + "\n")


@pytest.mark.parametrize("text, warns", [("", True), ("# none yet\n", False)])
def test_an_empty_file_of_patterns_gets_a_warning(text, warns):
    config = {"ports": {"a": {"generate": {}}}, "links": ["a -> dpi.inside"],
              "pes": {"dpi": {"use": "dpi", "params": {"file": write("patterns", text)}}}}
    printed = netvm("check", write_config(config)).stderr
    assert ("patterns is empty, so it adds no patterns" in printed) == warns
