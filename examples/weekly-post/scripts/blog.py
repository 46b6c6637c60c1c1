#!/usr/bin/env python3
"""`publish` posts the draft on stdin. `find` looks for it: exit 0 if it is there, 100 if not, 2 if it cannot tell.

Both print the article's address.
"""

import itertools
import json
import os
import sys
import urllib.request
from collections.abc import Iterator
from typing import Any

# The same for this step in every retry, and for its confirm.
MARK: str = f"<!-- {os.environ['APX_IDEMPOTENCY_KEY']} -->"


def call(path: str, body: object = None) -> Any:
    request = urllib.request.Request(
        os.environ.get("DEVTO_BASE_URL", "https://dev.to") + path,
        data=None if body is None else json.dumps(body).encode(),
        headers={"api-key": os.environ["DEVTO_API_KEY"], "content-type": "application/json", "user-agent": "weekly-post"},
    )
    with urllib.request.urlopen(request, timeout=30) as response:
        return json.load(response)


def publish() -> int:
    draft = json.load(sys.stdin)
    article = {"title": draft["title"], "body_markdown": f"{draft['body_markdown']}\n\n{MARK}", "published": True}
    print(call("/api/articles", {"article": article})["url"])
    return 0


def articles() -> Iterator[Any]:
    """Every published article. Only a page that is empty shows that there are no more."""
    for number in itertools.count(1):
        page = call(f"/api/articles/me/published?per_page=100&page={number}")
        if not page:
            return
        yield from page


def find() -> int:
    try:
        found = next((article["url"] for article in articles() if MARK in article["body_markdown"]), "")
    except Exception as error:  # Left alone, Python would exit with 1, which fails a step that had gone well.
        print(error, file=sys.stderr)
        return 2
    print(found)
    return 0 if found else 100


sys.exit({"publish": publish, "find": find}[sys.argv[1]]())
