"""The pictures in the documentation are what `plan` prints."""

import re
import shlex
import sys
import warnings

import pytest

from coreherd._cli.main import main
from tests.support import CHECKOUT

PICTURE = re.compile(r"```console\n\$ (coreherd plan --config .*)\n((?s:.*?))```")


@pytest.mark.parametrize("page", ["docs/placement.md", "docs/gpus.md"])
def test_pictures_are_real(page, monkeypatch, capsys):
    monkeypatch.chdir(CHECKOUT)
    monkeypatch.setenv("COLUMNS", "80")
    pictures = PICTURE.findall((CHECKOUT / page).read_text())
    assert pictures
    for command, shown in pictures:
        monkeypatch.setattr(sys, "argv", shlex.split(command))
        with warnings.catch_warnings():
            main()
        assert capsys.readouterr().out == shown, command
