"""The folders' dependencies point one way, in the order that the architecture page gives."""

import re

from support import ROOT

WITHOUT_DPDK_BEFORE = "ports"


def layers():
    page = (ROOT / "docs/architecture.md").read_text()
    names = [name for cell in re.findall(r"^\| (`.*?`) \|", page, re.M)
             for name in re.findall(r"`(\w+)`", cell)]
    assert set(names) == {path.name for path in (ROOT / "lib").iterdir() if path.is_dir()}
    folders = [ROOT / "lib" / name for name in names]
    folders.insert(names.index("maps"), ROOT / "coprocessors")
    return folders


def includes(folder, opening):
    return [(path, name) for path in folder.rglob("*.[ch]")
            for name in re.findall(rf'^#include {opening}([^">]+)', path.read_text(), re.M)]


def test_each_folder_uses_only_those_before_it():
    folders = layers()
    for place, folder in enumerate(folders):
        later = folders[place + 1:]
        assert not [(path, name) for path, name in includes(folder, '"') for other in later
                    if name.startswith(f"{other.name}/")
                    or other.name == "coprocessors" and (other / name).exists()]


def test_the_first_folders_know_nothing_of_dpdk():
    folders = layers()
    for folder in folders[:folders.index(ROOT / "lib" / WITHOUT_DPDK_BEFORE)]:
        assert not [found for found in includes(folder, "<") if found[1].startswith("rte_")]
