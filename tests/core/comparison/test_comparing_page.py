"""The examples of docs/comparing.md, in order."""

import re
import shlex
from pathlib import Path

import pytest

import refocal
from refocal.cli import main

PAGE = (Path(__file__).parents[3] / "docs/comparing.md").read_text("utf-8")


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"Save this as `(\S+)`:\s+```yaml\n(.*?)```", PAGE, re.S):
        Path(name).write_text(text, "utf-8")
    for command in re.findall(r"^refocal (.*\.yaml.*)", PAGE, re.M):
        assert main(shlex.split(command, comments=True)) == 0, capsys.readouterr().err
    capsys.readouterr()
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.S)[0], {})
    raw, plain, fast, one_psf = map(float, re.findall(r"[\d.]+$", capsys.readouterr().out, re.M))
    assert fast < min(plain, one_psf, raw)


def test_the_demo_ranks_the_solvers_and_keeps_the_iteration_that_auto_chose(tmp_path):
    overrides = ["input.simulate.shape=[24,24,24]", f"output={tmp_path}"]
    comparison = refocal.compare("demo-compare", overrides).comparison
    errors = {each.label: each.final["smoothed_error"] for each in comparison.outcomes}
    assert max(errors["MAP"], errors["EM"]) < errors["least squares"] < errors["back-projection"]
    for outcome in comparison.outcomes:
        kept = refocal.relative_error(outcome.volume, comparison.truth)
        assert outcome.final["relative_error"] == pytest.approx(kept, rel=1e-4)
