"""What the benchmarks share: timing a process, running a recipe, and the command line."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import yaml

# Without bytecode, which pip writes as it installs, start-up takes three times as long.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

REFOCAL = Path(sys.executable).with_name("refocal")
DEVICE = os.environ.get("REFOCAL_DEVICE", "cpu")
DATA = Path(os.environ["REFOCAL_DATA"]).absolute() if os.environ.get("REFOCAL_DATA") else None
OIL = {"na": 1.4, "immersion_index": 1.515, "sample_index": 1.33, "emission_nm": 530}
LIGHT_FIELD = {
    "name": "light-field",
    "magnification": 20,
    "na": 0.5,
    "immersion_index": 1.33,
    "sample_index": 1.33,
    "emission_nm": 525,
    "lenslet_pitch_um": 125,
    "lenslet_focal_length_um": 2500,
}


class Cost(NamedTuple):
    seconds: float
    peak_gb: float


def timed(*command, folder=None):
    """The cost of a whole process."""
    # A child's peak starts at its parent's size, so a small process stands in between.
    meter = (
        "import resource, subprocess, sys, time; started = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)[2])"
    )
    done = subprocess.run(
        [sys.executable, "-c", meter, *map(str, command)],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, kibibytes = map(float, done.stdout.split())
    return Cost(seconds, kibibytes * 1024 / 1e9)


def run(folder, keys, name="volume"):
    """The cost of one `refocal run`, and its record."""
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump({"device": DEVICE, "output": f"{name}.ome.tif"} | keys))
    cost = timed(REFOCAL, "run", path, "--overwrite")  # A peer may have written there.
    return cost, yaml.safe_load((folder / f"{name}.run.yaml").read_text())["record"]


def seconds_of(function, *arguments, **keys):
    started = time.perf_counter()
    function(*arguments, **keys)
    return time.perf_counter() - started


def rounded(value):
    if isinstance(value, dict):
        return {key: rounded(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [rounded(each) for each in value]
    return value if isinstance(value, int | str) else float(f"{value:.3g}")


def main(description, *parts):
    """Runs the chosen parts, each a function of an empty folder that returns its figures."""
    by_name = {part.__name__.replace("_", "-"): part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(by_name))
    parser.add_argument("--json", type=Path, help="Also write the figures here.")
    parser.add_argument("--keep", type=Path, help="Work in this folder, and leave it.")
    options, figures = parser.parse_args(), {}
    if unknown := set(options.parts) - set(by_name):
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in options.parts or by_name:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)).absolute() / name
            folder.mkdir(parents=True)
            figures[name] = rounded(by_name[name](folder))
        text = yaml.safe_dump(figures[name], sort_keys=False, default_flow_style=None, width=200)
        print(f"# {name}: {by_name[name].__doc__}\n{text}", flush=True)
        if options.json:
            options.json.write_text(json.dumps(figures, indent=2))
