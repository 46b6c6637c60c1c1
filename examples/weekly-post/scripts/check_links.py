#!/usr/bin/env python3
"""Fails if the draft on stdin has a link that is not in the notes."""

import json
import os
import re
import sys
from pathlib import Path


def links(text: str) -> set[str]:
    return {link.rstrip(".,") for link in re.findall(r"https?://[^\s)>\]]+", text)}


notes: str = Path(os.environ["APX_PRE_OUTPUT_FILE"]).read_text()
invented: set[str] = links(json.load(sys.stdin)["body_markdown"]) - links(notes)
if invented:
    sys.exit(f"these links are not in the notes: {', '.join(sorted(invented))}")
