import json
import subprocess
import sys

import pytest

from coreherd import Client, ConfigError


def config_import(*arguments):
    command = [sys.executable, "-m", "coreherd", "config", "import", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_toml_goes_to_stdout_and_what_is_left_out_to_stderr(tmp_path):
    source, result = tmp_path / "site.cfg", tmp_path / "site.toml"
    source.write_text("Queues {\nq {\nTag = A\nColour\x1b[2J = red\n}\n}")
    done = config_import(source)
    assert done.returncode == 0
    assert f"warning: {source}:4: Colour\\x1b[2J is not carried over\n" in done.stderr
    result.write_text(done.stdout)
    with Client() as herd:
        assert herd.plan(config=result, tags=["A"]).queues == ["q"]
        imported = herd.import_config(source)
    assert imported.text == done.stdout
    as_json = json.loads(config_import("--json", source).stdout)
    assert as_json == {"text": imported.text, "warnings": imported.warnings}


def test_a_refusal_prints_no_toml(tmp_path):
    (tmp_path / "q").write_text("qname q\nhostlist @gone")
    done = config_import(tmp_path / "q")
    assert (done.returncode, done.stdout) == (2, "")
    assert "qconf -shgrp @gone" in done.stderr


@pytest.mark.parametrize(
    ("saved", "expected"),
    [("qname q".encode("utf-16"), "save it as UTF-8"), (b"#" * 2**25, "is over 16M; split it")],
    ids=["UTF-16", "too large"],
)
def test_files_that_cannot_be_read(tmp_path, saved, expected):
    (tmp_path / "q").write_bytes(saved)
    with Client() as herd, pytest.raises(ConfigError, match=expected):
        herd.import_config(tmp_path / "q")
