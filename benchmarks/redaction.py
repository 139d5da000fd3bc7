"""Redaction: what leaks, what is masked in error, and how time grows on hostile input.

Run from the repository's root: python -m benchmarks.redaction
"""

import re
import time
from pathlib import Path

from runspan.redaction import keys, rules
from runspan.redaction.text import BUILT_IN, Redactor
from tests.support.secret_formats import PLACES, leaks, secrets

INNOCENT = Path(__file__).parents[1] / "tests/redaction/innocent.txt"
SEEDS = 100
EVERY_RULE = Redactor((), (), personal_key=b"made up for this benchmark")


PREFIXES = [
    "eyJ",
    "sk-",
    "AKIA",
    "ghp_",
    "SG.",
    "hf_",
    "xai-",
    "a1",
    "aB",
    "0",
    "%41",
    "%25",
    "://",
]
TAILS = ["", "=", '="', "=[", ":", " ", "\\", "@", "://a:", "-", "=a1b2c3d4", '\\"']
SHAPES = [
    *(
        "password is ",
        "my password is a ",
        "password a1b2c3 ",
        "token for a ",
        "'a1b2c3' is a token ",
    ),
    *("a,password\n", "a,password\n1,2\n", "| password |\n|-|\n", "password  a\n", 'a,pw\n"'),
    *(
        "<td>password</td></tr>",
        "(password) values ",
        "(a,password)=(1,2),",
        "['password'],[",
        "(pw",
    ),
    *("(pw)=('", "Failing row contains (", "[parameters: ('", "password\n  input_value='..."),
    *(
        '"token", "a": "b", ',
        "password=a -> ",
        "password=a b ",
        "token = a.",
        "a_token_b=",
        "key=(",
    ),
    *(
        "curl -u",
        "['mysql', '-p",
        "login -p ",
        "\x1b[0m",
        "密码",
        "пароль\uff1a",
        "é",
        ":5432:a:b:",
    ),
    *("4111 ", "4111111111111111 ", "DE89", "DE89 3704004405 ", "a@", "a@a.", "+1 ", "tel 1", "a/"),
]


def seconds(text, redactor=BUILT_IN):
    best = float("inf")
    for _ in range(3):
        unseen = f"{text} {time.time_ns()}"  # text found clean is not read a second time
        started = time.process_time()
        redactor.mask(unseen, unlabelled=True)
        best = min(best, time.process_time() - started)
    return best


def hostile_units():
    """Each literal that sets a rule off, followed by each thing that might keep it reading."""
    literals = [*keys.NEEDLES, *(rule.needle for rule in rules.RULES), *PREFIXES]
    literals += ["-----BEGIN PRIVATE KEY", "/Users/", "--password", "curl -u ", "Basic "]
    literals += ["curl -b a", "mysql -p", "login a ", "ENV ", "&quot;", "password: |\n ", "token\n"]
    return SHAPES + [literal + tail for literal in dict.fromkeys(literals) for tail in TAILS]


def main():
    trials = [
        leaks(secret, BUILT_IN.mask(place(secret.text)))
        for seed in range(SEEDS)
        for secret in secrets(seed).values()
        for place in PLACES.values()
    ]
    print(f"leaks: {sum(trials)} of {len(trials)} ({len(secrets())} formats)")

    lines = [line for line in INNOCENT.read_text().splitlines() if not line.startswith("#")]
    masked = sum(BUILT_IN.mask(line, unlabelled=True) != line for line in lines)
    print(f"innocent lines masked: {masked} of {len(lines)}")

    prose = " ".join(re.findall(r"\S+", (Path(__file__).parents[1] / "LICENSE").read_text()))
    for name, text in (("prose", prose * 20), ("tool output", "\n".join(lines) * 4)):
        print(f"{name}: {seconds(text) * 1e9 / len(text):.0f} µs a kB")

    results = []
    for unit in hostile_units():
        small, large = (seconds((unit * size)[:size], EVERY_RULE) for size in (4_000, 32_000))
        results.append((large / 8 / small, large * 1e9 / 32_000, unit))
    growth, _, unit = max(results)
    print(f"of {len(results)} hostile inputs, at 8 times the size:")
    print(f"  worst growth in time a kB (1 is linear, 8 quadratic): {growth:.1f}, on {unit!r}")
    _, cost, unit = max(results, key=lambda result: result[1])
    print(f"  slowest: {cost:.0f} µs a kB, on {unit!r}")


if __name__ == "__main__":
    main()
