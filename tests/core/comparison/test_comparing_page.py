"""The examples of docs/comparing.md, in order."""

import re
import shlex
from pathlib import Path

from refocal.cli import main

PAGE = (Path(__file__).parents[3] / "docs/comparing.md").read_text("utf-8")


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"Save this as `(\S+)`:\s+```yaml\n(.*?)```", PAGE, re.S):
        Path(name).write_text(text, "utf-8")
    for command in re.findall(r"^refocal (.*)", PAGE, re.M):
        assert main(shlex.split(command, comments=True)) == 0, capsys.readouterr().err
    capsys.readouterr()
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.S)[0], {})
    raw, plain, fast, one_psf = map(float, re.findall(r"[\d.]+$", capsys.readouterr().out, re.M))
    assert fast < min(plain, one_psf, raw)
