#!/usr/bin/env python3
"""Posts the title of the draft on stdin to Bluesky, with the link that is its argument."""

import json
import os
import sys
import urllib.request
from datetime import datetime, timezone
from typing import Any


def call(method: str, body: object, token: str = "") -> Any:
    headers = {"content-type": "application/json", **({"authorization": f"Bearer {token}"} if token else {})}
    url = f"{os.environ.get('BLUESKY_BASE_URL', 'https://bsky.social')}/xrpc/{method}"
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers), timeout=30) as response:
        return json.load(response)


def main(link: str) -> None:
    login = {"identifier": os.environ["BLUESKY_HANDLE"], "password": os.environ["BLUESKY_APP_PASSWORD"]}
    session = call("com.atproto.server.createSession", login)
    text = f"{json.load(sys.stdin)['title']} {link}"
    post = {"$type": "app.bsky.feed.post", "text": text, "createdAt": datetime.now(timezone.utc).isoformat()}
    record = {"repo": session["did"], "collection": "app.bsky.feed.post", "record": post}
    print(call("com.atproto.repo.createRecord", record, session["accessJwt"])["uri"])


if not sys.argv[1]:
    sys.exit("there is no link to post")
main(sys.argv[1])
