#!/usr/bin/env python3
"""The plain code around the agent. An anthology is a file that lists its stories, one a line."""

import json
import os
import shutil
import sys
from pathlib import Path


def stories(path: Path) -> set[str]:
    return {line.strip() for line in path.read_text().splitlines() if line.strip()}


def shelf(folder: str) -> dict[str, set[str]]:
    return {path.name: stories(path) for path in sorted(Path(folder).glob("*.txt"))}


def lacking() -> set[str]:
    return stories(Path("wanted.txt")).difference(*shelf("library").values())


def cover() -> list[str]:
    """The few of the agent's choices that are needed, largest gain first. Names outside the catalogue count for nothing."""
    chosen = json.load(sys.stdin)["anthologies"]
    offered = {name: held for name, held in shelf("catalogue").items() if name in chosen}
    rest, picked = stories(Path(os.environ["APX_PRE_OUTPUT_FILE"])), []
    while useful := [name for name in offered if offered[name] & rest]:
        picked.append(max(useful, key=lambda name: len(offered[name] & rest)))
        rest -= offered[picked[-1]]
    if not picked:
        sys.exit("none of these anthologies holds a missing story")
    return picked


def main(verb: str) -> int:
    if verb == "missing":
        print("\n".join(sorted(lacking())) or "APX_SKIP")
    elif verb == "search":
        query = os.environ["APX_ARG_QUERY"].lower()
        print(json.dumps({name: sorted(held) for name, held in shelf("catalogue").items() if query in "\n".join(held).lower()}))
    elif verb == "cover":
        print("\n".join(cover()))
    elif verb == "copy":
        for name in cover():
            print(shutil.copy(Path("catalogue", name), "library"))
    else:
        library, catalogue = shelf("library"), shelf("catalogue")
        return 0 if all(library.get(name) == catalogue[name] for name in cover()) else 100
    return 0


sys.exit(main(sys.argv[1]))
