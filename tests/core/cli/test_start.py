import subprocess
import sys

import pytest

PROGRAM = """
import signal, sys

class Interrupter:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise {raised}

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
from refocal.cli import main
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("module", "raised"),
    [("typer", "KeyboardInterrupt"), ("numpy", "KeyboardInterrupt"), ("numpy", "ImportError")],
)
def test_ctrl_c_during_start_up_gives_no_traceback(module, raised):
    command = [sys.executable, "-c", PROGRAM.format(module=module, raised=raised), "check", "demo"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.strip()) == (130, "Interrupted.")
