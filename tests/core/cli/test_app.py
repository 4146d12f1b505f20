import subprocess
import sys
from importlib.metadata import version

import pytest

from refocal.cli import main
from refocal.cli.output import table


def command_plugin(body, signature="greet(who: str = 'you')"):
    return f"""
        import refocal

        def {signature}:
            '''Says hello.'''
            {body}

        @refocal.hookimpl
        def refocal_commands():
            return [{signature.partition("(")[0]}]
    """


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"refocal {version('refocal')}\n"


def test_a_plugin_adds_a_command(install, capsys):
    install("theirs", command_plugin("refocal.say(f'hello {who}')"))
    assert main(["greet", "--who", "[bold]cells"]) == 0
    assert capsys.readouterr().out == "hello [bold]cells\n"
    assert main([]) == 0
    assert "Says hello." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("raised", "code", "message"),
    [
        ("refocal.RefocalError('na: too high.')", 2, "error: na: too high."),
        ("OSError(28, 'No space left', 'out.tif')", 2, "No space left: 'out.tif'"),
        ("refocal.Recipe(memory_gb=0)", 2, "memory_gb: Input should be greater than 0"),
        ("MemoryError", 2, "memory_gb"),
        ("KeyboardInterrupt", 130, "Interrupted."),
    ],
)
def test_failures_become_messages(install, capsys, raised, code, message):
    install("theirs", command_plugin(f"raise {raised}"))
    assert main(["greet"]) == code
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("signature", ["greet(who: int | str)", "schema()"])
def test_an_unusable_command_is_named_and_left_out(install, capsys, signature):
    install("theirs", command_plugin("pass", signature))
    assert main(["--help"]) == 0
    printed = capsys.readouterr()
    assert "Says hello." not in printed.out
    assert "theirs 1.0" in printed.err


def test_a_disputed_command_does_not_run(install, capsys):
    install("first", command_plugin("print('ran')"))
    install("second", command_plugin("print('ran')"))
    assert main(["greet"]) == 2
    assert capsys.readouterr().out == ""


def test_an_unknown_command_is_a_mistake(capsys):
    assert main(["plugin"]) == 2
    assert "plugins" in capsys.readouterr().err


def test_plugins_shows_the_keys_of_one_component(capsys):
    assert main(["plugins", "rl"]) == 0
    assert "accelerate: true or false (default: true)" in capsys.readouterr().out
    assert main(["plugins", "widefeld"]) == 2
    assert "Did you mean 'widefield'?" in capsys.readouterr().err


def test_names_from_files_cannot_steer_the_terminal(capsys):
    table("Channels", [("\x1b[2J[red]", 1)])
    assert capsys.readouterr().out == "Channels\n  \\x1b[2J[red]  1\n\n"


def test_help_and_plugins_import_no_heavy_library():
    script = (
        "import sys; from refocal.cli import main; main(['--help']); main(['plugins']);"
        "heavy = {'pylops', 'matplotlib', 'numba', 'dask', 'zarr', 'scipy.optimize',"
        "'scipy.signal', 'scipy.interpolate', 'scipy.stats', 'scipy.ndimage'};"
        "sys.exit(', '.join(heavy & set(sys.modules)) or 0)"
    )
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")
