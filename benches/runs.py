#!/usr/bin/env python3
"""Measures runtimes and the BLAST merge against their targets, and exits non-zero if one is missed.

    benches/runs.py [--binary target/release/workmesh] [--keep DIR] [end] [repair] [merge]

`repair` needs `minio` and `curl`. With --keep, the markers and hits that take long to make are reused.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import call, free_address, server, service, wait_until

RUNS = 10_000
ROWS = 10_000_000
SHARDS = 4
RUNTIME_ID = "job-0123456789abcdef0123456789abcdef"


def new_home() -> tempfile.TemporaryDirectory[str]:
    home = tempfile.TemporaryDirectory()
    os.chmod(home.name, 0o755)  # PostgreSQL runs as another user when this is root
    return home


def end(binary: str, _: Path) -> bool:
    """From the end of a local run's last shard, through the finalizer, to the answer of a waiting client."""
    config = """[runtimes.bench]
        kind = "local"
        results = "results"
        shards = 4
        command = ["sh", "-c", "sleep $0; date +%s.%N >> ends", "{}"]"""
    delays = []
    with new_home() as home, server(binary, home, config) as url:
        for run in range(20):
            job = call(f"{url}/v1/queues/bench/jobs", {"payload": f"0.{200 + 7 * run}"})["id"]
            assert call(f"{url}/v1/jobs/{job}?wait=30")["state"] == "completed"
            delays.append(time.time() - max(map(float, Path(home, "ends").read_text().split())))
    print(f"end of a run: median {statistics.median(delays):.3f} s, worst of 20 {max(delays):.3f} s (target: 1 s)")
    return max(delays) < 1


def repair(binary: str, keep: Path) -> bool:
    """From the server's start to the last repair, for active runs with no stored id and their markers in MinIO."""
    address, data = free_address(), keep / "minio"
    (data / "results").mkdir(parents=True, exist_ok=True)
    minio = ["minio", "server", str(data), "--certs-dir", str(keep / "certs"), "--address", address]
    env = {"MINIO_ROOT_USER": "benchkey", "MINIO_ROOT_PASSWORD": "benchsecret"}
    env |= {name: "off" for name in ("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE")}
    runtime = '[runtimes.bench]\nkind = "external"\n'
    on_minio = f"""results = "s3://results"
        storage = {{ endpoint = "http://{address}", access_key_id = "benchkey", secret_access_key = "benchsecret" }}"""

    with service(minio, f"http://{address}/minio/health/cluster", **env), new_home() as home:
        if not (keep / "seeded").exists():
            markers = f"http://{address}/results/2026/07/14/[1-{RUNS}]/{RUNTIME_ID}/metadata/SUCCESS.txt"
            signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", "benchkey:benchsecret"]
            upload = ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-X", "PUT", "-d", "done"]
            options = ["--noproxy", "*", "-fsS", "--fail-early", "--no-progress-meter", "--parallel"]
            subprocess.run(["curl", *options, *signing, *upload, markers], check=True)
            (keep / "seeded").touch()

        def count(url: str, state: str) -> int:
            return int(call(f"{url}/v1/queues/bench")["counts"][state])

        # The runs become active over an empty directory, so that none is repaired before the clock starts.
        with server(binary, home, runtime + 'results = "empty"') as url:
            jobs = [{"payload": None, "run": {"results_prefix": f"2026/07/14/{run + 1}"}} for run in range(RUNS)]
            call(f"{url}/v1/queues/bench/jobs", jobs)
            wait_until(lambda: count(url, "running") == RUNS)
        began = time.monotonic()
        with server(binary, home, runtime + on_minio) as url:
            wait_until(lambda: count(url, "completed") == RUNS)
            took = time.monotonic() - began
    print(f"repair of {RUNS:,} runs: {took:.1f} s (target: 30 s)")
    return took < 30


def write_hits(file: Path, shard: int) -> None:
    """250 subjects for each query, so that the merge drops half of all rows."""
    dice = random.Random(shard)
    tails = [
        f"\t{dice.uniform(70, 100):.3f}\t{score}\t7\t1\t1\t{score}\t{start}\t{start + score}"
        f"\t{10 ** (-score / 4):.2e}\t{score}\n"
        for score, start in ((dice.randrange(40, 700), dice.randrange(10**6)) for _ in range(100_000))
    ]
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w") as hits:
        for query in range(ROWS // SHARDS // 250):
            rows = dice.choices(tails, k=250)
            hits.writelines(f"query_{query}\tsubject_{shard}_{dice.getrandbits(24)}{tail}" for tail in rows)


def merge(binary: str, keep: Path) -> bool:
    """The time and peak memory of `workmesh blast merge`."""
    if not (keep / "generated").exists():
        for shard in range(SHARDS):
            write_hits(keep / f"hits/shard_{shard:02}/hits.out", shard)
        (keep / "generated").touch()
    with tempfile.TemporaryDirectory(dir=keep) as output:
        began = time.monotonic()
        command = [binary, "blast", "merge", "--input", str(keep / "hits"), "--output", output, "--shards", str(SHARDS)]
        _, status, usage = os.wait4(os.posix_spawn(binary, command, os.environ), 0)
        took, megabytes = time.monotonic() - began, usage.ru_maxrss * 1024 / 1e6
        assert status == 0 and json.loads(Path(output, "merge-report.json").read_text())["input_hits"] == ROWS
    print(f"merge of {ROWS:,} rows: {took:.1f} s, peak memory {megabytes:.0f} MB (target: 200 MB)")
    return megabytes < 200


def main() -> None:
    measures = {measure.__name__: measure for measure in (end, repair, merge)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=os.path.abspath, default="target/release/workmesh")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("names", nargs="*", default=list(measures))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        keep = (arguments.keep or Path(scratch)).absolute()
        met = [measures[name](arguments.binary, keep) for name in arguments.names]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
