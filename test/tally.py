"""Sums JUnit reports into one closing line."""

import sys
from collections import Counter
from xml.etree import ElementTree


def main(paths: list[str]) -> None:
    counts: Counter[str] = Counter()
    for path in paths:
        for case in ElementTree.parse(path).iter("testcase"):
            tags = {child.tag for child in case}
            counts["failed" if tags & {"failure", "error"}
                   else "skipped" if "skipped" in tags else "passed"] += 1
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")


if __name__ == "__main__":
    main(sys.argv[1:])
