"""For the tests of `config import`."""

import pytest
from hypothesis import strategies as st

from coreherd._importers.convert import convert
from coreherd_shared.errors import ConfigError
from tests.decisions.sites import report_of
from tests.support import REFERENCE

SAVED_AS = {
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "padded": lambda text: text.replace("\n", "  \n  "),
    "no last newline": str.rstrip,
}


def sample(pattern):
    return sorted(REFERENCE.glob(pattern)) or pytest.skip(f"needs ../shared/{pattern}")


def outcome(text):
    """The error, or "valid"."""
    try:
        result = convert({"site": text})
    except ConfigError as error:
        return str(error)
    assert result.text.replace("\n", "").isprintable()
    return "\n".join(report_of(result.text).errors) or "valid"


@st.composite
def damaged(draw, text, pieces):
    """`text`, with a few stretches replaced."""
    chance = draw(st.randoms(use_true_random=True))
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(text))
        text = (
            text[:at] + chance.choice(["", *pieces]) + text[at + chance.choice([0, 0, 1, 4, 20]) :]
        )
    return text
