#!/usr/bin/env python3
"""Posts the title of the draft on stdin to Bluesky, with the link that is its argument.

It is safe to repeat: the post's key and time are saved first, and putting the same record again changes nothing.
"""

import json
import os
import sys
import urllib.request
from datetime import datetime, timezone
from pathlib import Path
from typing import Any


def call(method: str, body: object, token: str = "") -> Any:
    headers = {"content-type": "application/json", **({"authorization": f"Bearer {token}"} if token else {})}
    url = f"{os.environ.get('BLUESKY_BASE_URL', 'https://bsky.social')}/xrpc/{method}"
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers), timeout=30) as response:
        return json.load(response)


def first_try() -> datetime:
    saved = Path(os.environ["APX_RUN_DIR"], "announced-at")
    if not saved.exists():
        saved.with_suffix(".new").write_text(datetime.now(timezone.utc).isoformat())
        saved.with_suffix(".new").rename(saved)
    return datetime.fromisoformat(saved.read_text())


def record_key(at: datetime) -> str:
    """A post's key must be a TID: microseconds and ten more bits, in Bluesky's base 32."""
    number = (int(at.timestamp()) * 1_000_000 + at.microsecond) << 10
    return "".join("234567abcdefghijklmnopqrstuvwxyz"[number >> shift & 31] for shift in range(60, -1, -5))


def main(link: str) -> None:
    login = {"identifier": os.environ["BLUESKY_HANDLE"], "password": os.environ["BLUESKY_APP_PASSWORD"]}
    session = call("com.atproto.server.createSession", login)
    title = json.load(sys.stdin)["title"] + " "
    # A link is one only where a facet says so, and facets count bytes.
    place = {"byteStart": len(title.encode()), "byteEnd": len((title + link).encode())}
    facet = {"index": place, "features": [{"$type": "app.bsky.richtext.facet#link", "uri": link}]}
    at = first_try()
    post = {"$type": "app.bsky.feed.post", "text": title + link, "facets": [facet], "createdAt": at.isoformat()}
    record = {"repo": session["did"], "collection": "app.bsky.feed.post", "rkey": record_key(at), "record": post}
    print(call("com.atproto.repo.putRecord", record, session["accessJwt"])["uri"])


if not sys.argv[1]:
    sys.exit("there is no link to post")
main(sys.argv[1])
