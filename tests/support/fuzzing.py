"""Seeded damage to files, fed to a parser in a process with a cap on memory and CPU time.

A test module calls `main` when it is run by itself, which also gives a longer run:
python -m MODULE FIRST_SEED PARSER=COUNT...
"""

import contextlib
import json
import random
import resource
import subprocess
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
MEMORY_BYTES = 512 << 20
CPU_SECONDS = 60

YAML_SNIPPETS = [
    *(b"&a ", b"*a", b"<<: ", b"!!int ", b"! ", b"? ", b"- ", b": ", b"\n---\n", b"|\n", b"%"),
    *(b"\t", b"\0", b"\r", b"\xff\xfe", b"\xc2\xa0", b"\xc2\x85", b"\xe2\x80\xa8", b"'", b'"\\u'),
    *(b"[" * 5000, b"{a: " * 5000, b"9" * 5000, b"0x_", b"1e999999999"),
]
VALUES = [
    *(None, "", [], {}, [None], [[]], {"": ""}, True, -1, 0, 1, 2, 3, 1.5, 10**6, 10**30, "1e999"),
    *("RACK", "NODE", "PAIR", "A100", "RACK.NODE", "east-1", "flagship", "x" * 300, "\n"),
]


def damaged(rng, sample, snippets=YAML_SNIPPETS):
    data = bytearray(sample)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        copied = data[rng.randrange(len(sample)) :][: rng.randrange(80)]
        data[at : at + rng.choice([0, 1, 30])] = rng.choice(
            [rng.choice(snippets), rng.randbytes(1), copied, b""]
        )
    return bytes(data)


def rearranged(rng, sample_json):
    """Still JSON, with some values replaced by odd ones, or by others of its own."""
    document = json.loads(sample_json)
    for _ in range(rng.randint(1, 3)):
        (parent, key), (other, other_key) = rng.choices(list(_places(document)), k=2)
        if isinstance(parent, dict) and isinstance(other_key, str) and rng.random() < 0.3:
            key = other_key
        parent[key] = json.loads(json.dumps(rng.choice([rng.choice(VALUES), other[other_key]])))
    return json.dumps(document)


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def accepted_under_caps(file, **counts):
    """Runs the module in `file`, and gives by parser how many inputs it did not refuse."""
    module = ".".join(Path(file).relative_to(ROOT).with_suffix("").parts)
    command = [sys.executable, "-m", module, "0", *(f"{name}={n}" for name, n in counts.items())]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout)


def main(parsers):
    """`parsers` has, by name, a function of a random source, and the one error it may raise."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    first_seed, accepted = int(sys.argv[1]), Counter()
    for name, count in (word.split("=") for word in sys.argv[2:]):
        fuzz, refusal = parsers[name]
        for seed in range(first_seed, first_seed + int(count)):
            print(f"{name}, seed {seed}", file=sys.stderr)  # survives a crash in a C parser
            with contextlib.suppress(refusal):
                fuzz(random.Random(seed))
                accepted[name] += 1
    print(json.dumps(accepted))
