"""Time and peak memory per iteration, back to back with a baseline.

Arguments that this script does not know go to `metarl train`:

    python experiments/benchmark.py maml-trpo navigation --baseline-command "python other.py"

The baseline must do the same work per iteration, and end its output with a line of JSON that
holds `seconds_per_iteration`. Use a quiet machine, and quote the ratio, not the seconds.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import metarl


def measure(command: Sequence[str], tree: Path | None = None) -> tuple[str, float]:
    """Run `command`, and return its output and its peak resident memory in MiB.

    With `tree`, it imports metarl from that checkout.
    """
    paths = {"PYTHONPATH": f"{tree}{os.pathsep}{tree / 'envs'}"} if tree else {}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        try:
            process = subprocess.Popen(
                command, stdout=output, stderr=errors, cwd=tree, env=os.environ | paths
            )
        except OSError as error:
            sys.exit(f"Could not run {shlex.join(command)}: {error.strerror}")
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{shlex.join(command)} failed:\n{errors.read()}")
        return output.read(), usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def ours(arguments: Sequence[str], iterations: int, tree: Path | None = None) -> dict[str, float]:
    """Train in a new process. The first iteration, which compiles, is reported apart."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        fixed = ["--iterations", str(iterations), "--eval.final", "false", "--out", str(out)]
        _, peak = measure([sys.executable, "-m", "metarl", "train", *arguments, *fixed], tree)
        first, *rest = metarl.load(out).metrics
    seconds = median(line["time/iteration"] for line in rest)
    return {
        "seconds_per_iteration": seconds,
        "steps_per_second": (rest[-1]["env_steps"] - first["env_steps"]) / len(rest) / seconds,
        "first_iteration_seconds": first["time/iteration"],
        **{
            f"{part}_share": median(line[f"time/{part}"] / line["time/iteration"] for line in rest)
            for part in ("environment", "sampling", "update")
        },
        "peak_mib": peak,
    }


def baseline(command: str) -> dict[str, float]:
    output, peak = measure(shlex.split(command))
    try:
        seconds = float(json.loads(output.splitlines()[-1])["seconds_per_iteration"])
    except (IndexError, KeyError, TypeError, ValueError):
        sys.exit("The baseline's last line must be JSON that holds seconds_per_iteration.")
    return {"baseline_seconds_per_iteration": seconds, "baseline_peak_mib": peak}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--baseline-command", help="the command to compare with")
    parser.add_argument("--pairs", type=int, default=3, help="how often to run both")
    parser.add_argument("--iterations", type=int, default=8, help="iterations in each of our runs")
    args, training = parser.parse_known_args()
    if args.pairs < 1 or args.iterations < 2:
        parser.error("use at least 1 pair and 2 iterations")

    pairs = []
    for _ in range(args.pairs):
        pair = ours(training, args.iterations)
        if args.baseline_command:
            pair |= baseline(args.baseline_command)
            pair["ratio"] = pair["baseline_seconds_per_iteration"] / pair["seconds_per_iteration"]
        pairs.append(pair)
        print(json.dumps({name: round(value, 3) for name, value in pair.items()}), file=sys.stderr)
    print(json.dumps({name: round(median(pair[name] for pair in pairs), 3) for name in pairs[0]}))


if __name__ == "__main__":
    main()
