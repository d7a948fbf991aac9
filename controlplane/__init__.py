"""The pure core: no I/O, clock, randomness or asyncio. `store` is the one exception."""
