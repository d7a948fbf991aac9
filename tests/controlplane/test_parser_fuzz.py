"""Seeded fuzzing of the parsers, each in a process with a cap on memory and CPU time.

For a longer run: python tests/controlplane/test_parser_fuzz.py PARSER FIRST_SEED COUNT
"""

import contextlib
import json
import math
import random
import resource
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import msgspec
import pytest
import yaml

from controlplane.config.changes import compare
from controlplane.config.model import Config
from controlplane.config.problems import ConfigError
from controlplane.config.reader import read_config
from controlplane.config.shares import gpus_by_node, gpus_by_team
from controlplane.documents import DocumentError, load_documents
from controlplane.quantity import MAX_QUANTITY, QuantityError, parse_millis

MEMORY_BYTES = 512 << 20
CPU_SECONDS = 60
EXAMPLE = (Path(__file__).parents[2] / "examples/cluster.yaml").read_bytes()
EXAMPLE_CONFIG = read_config(EXAMPLE)
EXAMPLE_JSON = json.dumps(yaml.safe_load(EXAMPLE))

SNIPPETS = [
    *(b"&a ", b"*a", b"<<: ", b"!!int ", b"! ", b"? ", b"- ", b": ", b"\n---\n", b"|\n", b"%"),
    *(b"\t", b"\0", b"\r", b"\xff\xfe", b"\xc2\xa0", b"\xc2\x85", b"\xe2\x80\xa8", b"'", b'"\\u'),
    *(b"[" * 5000, b"{a: " * 5000, b"9" * 5000, b"0x_", b"1e999999999"),
]
VALUES = [
    *(None, "", [], {}, [None], [[]], {"": ""}, True, -1, 0, 1, 2, 3, 1.5, 10**6, 10**30, "1e999"),
    *("RACK", "NODE", "PAIR", "A100", "RACK.NODE", "east-1", "flagship", "x" * 300, "\n"),
]


def damaged(rng):
    data = bytearray(EXAMPLE)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        copied = data[rng.randrange(len(EXAMPLE)) :][: rng.randrange(80)]
        data[at : at + rng.choice([0, 1, 30])] = rng.choice(
            [rng.choice(SNIPPETS), rng.randbytes(1), copied, b""]
        )
    return bytes(data)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def rearranged(rng):
    document = json.loads(EXAMPLE_JSON)
    for _ in range(rng.randint(1, 3)):
        (parent, key), (other, other_key) = rng.choices(list(places(document)), k=2)
        if isinstance(parent, dict) and isinstance(other_key, str) and rng.random() < 0.3:
            key = other_key
        parent[key] = json.loads(json.dumps(rng.choice([rng.choice(VALUES), other[other_key]])))
    return json.dumps(document)


def fuzz_documents(rng):
    json.dumps(load_documents(damaged(rng)), allow_nan=False, ensure_ascii=False).encode()


def fuzz_config(rng):
    config = read_config(rng.choice([damaged, rearranged, rearranged])(rng))
    assert msgspec.json.decode(msgspec.json.encode(config), type=Config) == config
    gpus = [(node.name, gpu) for c in config.chains for node in c.nodes for gpu in node.gpus]
    assert len(set(gpus)) == sum(len(c.top_numbers) * c.sizes[-1] for c in config.chains)
    assigned = sum(share.total() for share in gpus_by_team(config).values())
    assert assigned <= gpus_by_node(config).total() == len(gpus)
    compare(EXAMPLE_CONFIG, config)


def fuzz_quantity(rng):
    number = f"{rng.randrange(10 ** rng.randint(1, 20))}.{rng.randrange(10**6):06}"
    suffix, factor = rng.choice([("", 1), ("u", Fraction(1, 10**6)), ("Gi", 2**30), ("e2", 100)])
    exact = math.ceil(Fraction(number) * factor * 1000)
    assert parse_millis(number + suffix) == min(exact, MAX_QUANTITY)
    noise = "".join(rng.choices(["9" * 30, *"0123456789.eE+-kMi "], k=rng.randint(0, 8)))
    assert 0 <= parse_millis(noise) <= MAX_QUANTITY


PARSERS = {
    "documents": (fuzz_documents, DocumentError),
    "config": (fuzz_config, ConfigError),
    "quantity": (fuzz_quantity, QuantityError),
}


def main(parser, first_seed, count):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    fuzz, refusal = PARSERS[parser]
    accepted = 0
    for seed in range(first_seed, first_seed + count):
        print(f"seed {seed}", file=sys.stderr)  # survives a crash in the C parser
        with contextlib.suppress(refusal):
            fuzz(random.Random(seed))
            accepted += 1
    print(accepted)


@pytest.mark.parametrize(
    ("parser", "count"), [("documents", 1500), ("config", 1000), ("quantity", 5000)]
)
def test_a_parser_accepts_or_refuses_and_nothing_else(parser, count):
    command = [sys.executable, __file__, parser, "0", str(count)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert 0 < int(result.stdout) < count


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
