"""What each release stored and offered still works. Never make a released archive anew."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from estimating import Builds, nf_top, polling, readings, refusal, set_share, this_cpu
from releases import DATA, compile_c, offered_names, output, replay, unpack
from support import FORWARD, TIMEOUT, Running, write_config


@pytest.fixture(autouse=True, params=sorted(path.name for path in DATA.glob("release-*.tar.xz")))
def release(request, scratch_folder):
    unpack(DATA / request.param)
    os.mkdir("out")


def load(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("config, engine", [
    ("sources.json", "interp"), ("bytecode.json", "interp"), ("objects.json", "jit")])
def test_stored_programs_do_what_they_did(config, engine):
    compile_c("examples/coprocessor/sketch.c", "sketch.so", "-shared", "-fPIC", "-Iinclude")
    expected = load("expected.json")[config]
    done, keys = replay(config, engine)
    for name, then in expected["done"].items():
        # A stock function may gain counters.
        done[name]["counters"] = {key: done[name]["counters"].get(key) for key in then["counters"]}
        assert done[name] == then, name
    assert set(expected["keys"]) - keys == set()


def test_no_name_is_taken_back():
    assert set(Path("names.txt").read_text().splitlines()) - offered_names() == set()


def test_applications_that_were_built_with_its_headers():
    shout = compile_c("examples/shout.c", "shout", "-Iinclude", "-lnetvm")
    assert output(shout, "old", "words").split() == ["OLD", "WORDS"]
    perf = compile_c("examples/vi/perf.c", "perf", "-Iinclude", "-lnetvm-vi")
    config = {"ports": {"mirror": {"socket": {}}}, "pes": {"echo": FORWARD},
              "links": ["mirror -> echo -> mirror"], "runtime": {"idle_sleep_us": 100}}
    with Running(config, "--engine", "interp") as running:
        subprocess.run([perf, "-bn10", "echo", "mirror"], check=True, timeout=TIMEOUT)
    assert running.stats["ports"]["mirror"]["tx_packets"] == 10


@pytest.mark.parametrize("name", ["events", "clock"])
def test_a_recording_fits_as_well_as_it_did_and_its_map_opens(name):
    nf_top("train", "fit", f"{name}.rec", "-o", "new.map")
    then, now = load(f"{name}.map"), load("new.map")
    for key in "cpu", "programs", "inputs", "interval":
        assert now[key] == then[key]
    errors = [min(formula["error"] for formula in one["estimators"]) for one in (now, then)]
    assert errors[0] <= errors[1] + 1
    # It is read to its end before it is found to be for another process.
    here = write_config({**then, "cpu": this_cpu()}, "here.map")
    assert "for another binary: poller" in refusal("--pid", os.getpid(), "--mapping-function", here)


@pytest.mark.rates
def test_a_map_gives_the_load_that_it_was_trained_for(tmp_path):
    builds = Builds(tmp_path)
    here = write_config({**load("events.map"), "cpu": this_cpu(), "universal": True}, "here.map")
    set_share(0.62)
    with polling(builds.poller, "sleep") as pid:
        seen = readings("--pid", pid, "--mapping-function", here, count=5, env=builds.simulation())
    assert sorted(reading["lcores"][0]["load"] for reading in seen)[2] == pytest.approx(62, abs=5)
    assert {reading["version"] for reading in seen} == {1}
