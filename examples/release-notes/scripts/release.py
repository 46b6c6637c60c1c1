#!/usr/bin/env python3
"""Prints the release in GitHub's event. Any other event, such as a ping or a draft, skips the run."""

import json
import os
from pathlib import Path
from typing import Any

event: dict[str, Any] = json.loads(Path(os.environ["APX_TRIGGER_PAYLOAD_FILE"]).read_text() or "{}")
if event.get("action") == "published":
    release: dict[str, Any] = event["release"]
    print(f"{release['tag_name']}\n{release['html_url']}\n\n{release['body'] or ''}")
else:
    print("APX_SKIP")
