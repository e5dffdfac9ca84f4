#!/usr/bin/env python3
"""Times the whole durable triage pipeline against exiftool, and scores what it found.

    benches/triage.py target/release/workmesh FOLDER [--labels FILE] [--upload-gb 2]

Targets: `ingest --wait` at least 5 times as fast as one batched exiftool run, 96% of types right, 97% of
exiftool's values matched, and under 50 MB of memory added by an upload. The labels are JSON Lines of
{"file": path within FOLDER, "mime": [acceptable types], "metadata": {field: exiftool's value}}.
"""

import argparse
import contextlib
import json
import math
import re
import statistics
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

from harness import HTTP, server

CONFIG = '[pipelines.files]\npreset = "triage"\ndir = "files"\n'
ROUNDS = 7


def timed(command: list[str], check: bool = True) -> tuple[float, str]:
    began = time.perf_counter()
    output = subprocess.run(command, capture_output=True, text=True, errors="replace", check=check).stdout
    return time.perf_counter() - began, output


def agrees(field: str, ours: Any, theirs: Any) -> bool:
    if ours is None:
        return False
    if field == "taken_at":
        return re.sub(r"\D", "", ours)[:14] == re.sub(r"\D", "", theirs)[:14]
    if field == "duration_s":
        return math.isclose(ours, theirs, rel_tol=0.02)
    if field in ("latitude", "longitude"):
        return math.isclose(ours, theirs, abs_tol=1e-5)
    return str(ours) == str(theirs)


def score(results: dict[str, Any], folder: Path, labels: Path) -> None:
    types, values = [], []
    for label in map(json.loads, labels.read_text().splitlines()):
        result = results[str(folder / label["file"])]
        mime = result.get("sniff", result["classify"])["mime"]
        types.append(mime in label["mime"])
        if not types[-1]:
            print(f"  {label['file']}: {mime}, not {label['mime'][0]}")
        for field, theirs in label["metadata"].items():
            ours = result.get("metadata", {}).get(field)
            values.append(agrees(field, ours, theirs))
            if not values[-1]:
                print(f"  {label['file']}: {field} is {ours!r}, not {theirs!r}")
    for name, marks in ("types right", types), ("values that agree with exiftool", values):
        print(f"{name}: {sum(marks)} of {len(marks)} ({statistics.mean(marks):.1%})")


def server_status(home: str) -> Path:
    """The status file of the process whose command line names `serve` and a config in `home`."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"serve\0--config\0{home}/".encode() in (process / "cmdline").read_bytes():
                return process / "status"
    raise LookupError("the server has gone")


def upload(url: str, home: str, gigabytes: int) -> None:
    status = server_status(home)
    resident = []

    def pieces() -> Any:
        for _ in range(1000 * gigabytes):
            resident.append(int(re.findall(r"VmRSS:\s+(\d+)", status.read_text())[0]))
            yield b"\0\1" * 500_000

    began, headers = time.perf_counter(), {"Content-Length": str(gigabytes * 10**9)}
    HTTP.open(urllib.request.Request(f"{url}/v1/pipelines/files/files?name=large", pieces(), headers))
    seconds, added = time.perf_counter() - began, (max(resident) - resident[0]) * 1024 / 1e6
    print(f"a {gigabytes} GB upload: {seconds:.1f} s, and {added:.1f} MB of memory added")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("folder", type=lambda path: Path(path).resolve())
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--upload-gb", type=int, default=0)
    args = parser.parse_args()

    batched = ["exiftool", "-json", "-n", "-r", "-ext", "*", str(args.folder)]
    exiftool = statistics.median(timed(batched, check=False)[0] for _ in range(3))
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        Path(home).chmod(0o755)
        with server(args.binary, home, CONFIG) as url:
            ingest = [args.binary, "ingest", "files", str(args.folder), "--url", url, "--wait", "--again", "--json"]
            (first, output), *later = (timed(ingest) for _ in range(1 + ROUNDS))
            results = {job["result"]["source_path"]: job["result"] for job in map(json.loads, output.splitlines())}
            print(f"{len(results)} files; one batched exiftool run: {exiftool * 1000:.0f} ms")
            warm = statistics.median(seconds for seconds, _ in later)
            for name, seconds in ("on a server that has just started", first), (f"median of {ROUNDS} more", warm):
                rate, ratio = len(results) / seconds, exiftool / seconds
                print(f"ingest --wait, {name}: {seconds * 1000:.0f} ms, {rate:.0f} files/s, {ratio:.1f} x exiftool")
            if args.labels:
                score(results, args.folder, args.labels)
            if args.upload_gb:
                upload(url, home, args.upload_gb)


if __name__ == "__main__":
    main()
