"""Reading server-sent events."""

import asyncio
import json

from tests.support.waiting import DEADLINE_SECONDS


async def next_events(response, count):
    """The next events of an aiohttp response, each checked to carry its seq as its id."""
    assert response.status == 200
    events, last_id = [], None
    async with asyncio.timeout(DEADLINE_SECONDS):
        while len(events) < count:
            line = await response.content.readline()
            assert line, "the stream ended"
            field, _, value = line.decode().rstrip("\n").partition(": ")
            if field == "id":
                last_id = int(value)
            elif field == "data":
                events.append(json.loads(value))
                assert events[-1]["seq"] == last_id
    return events
