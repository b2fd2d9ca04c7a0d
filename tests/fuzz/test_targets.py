"""A short, seeded version of `make fuzz`."""

from random import Random

import pytest

from hack.fuzz.targets import TARGETS


def damaged(random, data):
    start, source = random.randrange(len(data)), random.randrange(len(data))
    filler = random.choice([b"", random.randbytes(2), data[source : source + 20]])
    return data[:start] + filler + data[start + random.randrange(20) :]


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_inputs_keep_the_parsers_promises(name):
    random, (check, seeds) = Random(name), TARGETS[name]
    for _ in range(200):
        check(damaged(random, random.choice(seeds)))
