"""Waiting on conditions instead of on the clock."""

import asyncio
import inspect
import time

# Only a failing test waits this long, so it can be generous to a busy machine.
DEADLINE_SECONDS = 90
POLL_SECONDS = 0.05


async def eventually(check, timeout=DEADLINE_SECONDS):
    """Call `check`, sync or async, until its value is true, and return that.

    An AssertionError means "not yet". A check that only asserts must end in `return True`.
    """
    __tracebackhide__ = True
    started = time.monotonic()
    while True:
        waited = time.monotonic() - started
        try:
            value = await _call(check)
            assert value, f"{_describe(check)} still gave {value!r} after {timeout} s"
        except AssertionError:
            if waited > timeout:
                raise
        else:
            return value
        await asyncio.sleep(min(POLL_SECONDS + waited / 20, 0.5))


async def consistently(check, seconds=1.5):
    """Require that `check` stays true for so long."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while True:
        last = time.monotonic() > deadline
        value = await _call(check)
        assert value, f"{_describe(check)} gave {value!r}"
        if last:
            return
        await asyncio.sleep(POLL_SECONDS * 2)


async def _call(check):
    value = check()
    return await value if inspect.isawaitable(value) else value


def _describe(check):
    code = getattr(check, "__code__", None)
    return f"{code.co_name} (line {code.co_firstlineno})" if code else repr(check)
