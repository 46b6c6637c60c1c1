#!/usr/bin/env python3
"""Prints the release in GitHub's event. Any other event, such as a draft, skips the run."""

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

body = Path(os.environ["APX_TRIGGER_PAYLOAD_FILE"]).read_text()
# Unless told otherwise, GitHub sends its JSON as a field of a form.
if body.startswith("payload="):
    body = parse_qs(body)["payload"][0]
event: dict[str, Any] = json.loads(body or "{}")
if event.get("action") == "published":
    release: dict[str, Any] = event["release"]
    print(f"{release['tag_name']}\n{release['html_url']}\n\n{release['body'] or ''}")
else:
    print("APX_SKIP")
