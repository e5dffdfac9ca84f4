#!/usr/bin/env python3
"""Messages a second through SQS, beside jobs a second through the native API. Needs wrk.

    benches/sqs.py target/release/workmesh

The target: from send to delete, SQS reaches 70% of the native rate for the same size of batch. A native worker
completes and claims in one request. The last columns compare with one that, as SQS must, takes two.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import call, server

TARGET = 0.7
PROTOCOLS = ["native", "apart", "sqs"]


def rate(url: str, protocol: str, phase: str, queue: str, batch: int, args: argparse.Namespace) -> float:
    """Counts what the server has committed, not what the client has sent."""
    script = str(Path(__file__).with_suffix(".lua"))
    load = ["wrk", "-t1", f"-c{args.connections}", f"-d{args.seconds}s", "-s", script, url]
    report = subprocess.run(
        [*load, "--", protocol, phase, queue, str(batch)], capture_output=True, text=True, check=True
    )
    counts = call(f"{url}/v1/queues/{queue}")["counts"]
    if "Non-2xx" in report.stdout or counts["ready"] == 0:
        sys.exit(f"a request failed, or the queue ran dry:\n{report.stdout}")
    return float(counts["ready" if phase == "send" else "completed"] / args.seconds)


def measure(url: str, protocol: str, queue: str, batch: int, args: argparse.Namespace) -> tuple[float, float]:
    call(f"{url}/v1/queues/{queue}/claim", {})
    sent = rate(url, protocol, "send", queue, batch, args)
    return sent, rate(url, protocol, "drain", queue, batch, args)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--seconds", type=int, default=2, help="of each phase")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median counts")
    parser.add_argument("--connections", type=int, default=64)
    args = parser.parse_args()

    is_met = True
    print(f"{'batch':>5}  {'':18} {'SQS':>8} {'native':>8}  share {'in two':>8}  share")
    for batch in [1, 10]:
        with tempfile.TemporaryDirectory() as home, server(args.binary, home, "") as url:
            rounds = [
                [measure(url, protocol, f"{protocol}-{number}", batch, args) for protocol in PROTOCOLS]
                for number in range(args.rounds)
            ]
        rates = []
        for of_protocol in zip(*rounds, strict=True):
            send, drain = map(statistics.median, zip(*of_protocol, strict=True))
            rates.append([send, drain, 1 / (1 / send + 1 / drain)])
        for name, native, apart, sqs in zip(["send", "receive and delete", "both"], *rates, strict=True):
            shares = "".join(f" {other:8,.0f}  {sqs / other:5.0%}" for other in (native, apart))
            print(f"{batch:5}  {name:18} {sqs:8,.0f}{shares}")
        is_met &= sqs / native >= TARGET
    sys.exit(0 if is_met else f"the target of {TARGET:.0%} is missed")


if __name__ == "__main__":
    main()
