#!/usr/bin/env python3
"""Measures campaigns against their targets. Needs wrk and psql.

    benches/campaigns.py target/release/workmesh [nice] [create] [fresh] [seed] [late] [--home DIR] [--seconds N]

`late` measures the campaign that `seed` makes, in about 4 GB of disk.
With --home that is kept, so the two can run apart.
"""

import argparse
import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import call, server

CONFIG = "[nice]\nbases = [50]\n"
STRATEGIES = ["next", "thin", "random", "recheck"]
CLAIMS = 1_200
TABLES = ["gaps", "requests", "ballots", "opinions", "fields", "jobs", "finished"]

# These settle all but every 1,001st field, which leaves the open ones as scattered as they can be.
PASS = "select id as pass from workmesh.pass where campaign = 'late' \\gset"
SEEDS = [
    """
    insert into workmesh.opinions (job, fence, pass, field, worker, digest, result)
    select field - 6000000, 0, :pass, field, 'seed', sha256('0'), '0'
    from generate_series(0, 5004999) as field where field % 1001 > 0;
    """,
    """
    delete from workmesh.gaps where pass = :pass;
    delete from workmesh.fields where pass = :pass;
    insert into workmesh.gaps select :pass, field, field + 1 from generate_series(0, 5004999, 1001) as field;
    insert into workmesh.fields (pass, field, state, opinions, may_recheck, winner)
    select :pass, field, 'settled', 1, true, 'seed' from generate_series(0, 5004999) as field where field % 1001 > 0;
    update workmesh.chunks set issued = 50000, settled = 50000 where pass = :pass;
    """,
]


@dataclass
class Setup:
    url: str
    home: str
    seconds: int

    def sql(self, statements: str) -> str:
        sockets = str(next(Path(self.home).rglob(".s.PGSQL.5432")).parent)
        psql = ["psql", "-qXAt", "-v", "ON_ERROR_STOP=1", "-h", sockets, "-U", "workmesh", "postgres"]
        return subprocess.check_output(psql, input=statements, text=True)

    def megabytes(self) -> float:
        """The resident memory of the server, which is this process's first child."""
        pid = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()[0]
        return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


class Connection:
    def __init__(self, url: str) -> None:
        self.http = http.client.HTTPConnection(url.removeprefix("http://"))

    def timed(self, method: str, path: str, body: Any = None) -> tuple[Any, float]:
        """The answer, and the milliseconds that it took."""
        began = time.perf_counter()
        self.http.request(method, path, None if body is None else json.dumps(body).encode())
        reply = self.http.getresponse()
        text, took = reply.read(), (time.perf_counter() - began) * 1000
        if reply.status >= 300:
            sys.exit(f"{method} {path}: {text.decode()}")
        return json.loads(text or "null"), took

    def put(self, name: str, fields: int, strategy: dict[str, int]) -> float:
        campaign = {"start": 0, "end": fields, "field_size": 1, "passes": [{"queue": name, "strategy": strategy}]}
        return self.timed("PUT", f"/v1/campaigns/{name}", campaign)[1]

    def work(self, queue: str, worker: str) -> float:
        """Claims and completes fields one at a time, and returns the claims' p99."""
        times = []
        for _ in range(CLAIMS):
            claimed, took = self.timed("POST", f"/v1/queues/{queue}/claim", {"worker": worker})
            self.timed("POST", f"/v1/leases/{claimed['jobs'][0]['lease']}/complete", {"result": 0})
            times.append(took)
        return p99(times)


def p99(times: list[float]) -> float:
    return sorted(times)[len(times) * 99 // 100]


def report(what: str, value: float, unit: str, target: str, is_met: bool) -> bool:
    print(f"{what:<52}{value:>10,.1f} {unit:<10}target {target}{'' if is_met else '  MISSED'}", flush=True)
    return is_met


def nice(setup: Setup) -> list[bool]:
    """64 connections claim and submit. One more times its own claims among them, and watches the buffer."""
    met, probe = [], Connection(setup.url)
    wrk = ["wrk", "-t1", "-c64", f"-d{setup.seconds}s", "-s", str(Path(__file__).with_name("nice.lua")), setup.url]
    for mode, size, most in [("detailed", "detailed_thin_queue_size", 150), ("niceonly", "niceonly_queue_size", 250)]:
        load = subprocess.Popen([*wrk, "--", mode], stdout=subprocess.PIPE)
        times, memory, fullest = [], [], 0
        while load.poll() is None:
            times.append(probe.timed("GET", f"/claim/{mode}")[1])
            fullest = max(fullest, probe.timed("GET", "/status")[0][size])
            memory.append(setup.megabytes())
            time.sleep(0.01)
        outcome = json.loads(load.communicate()[0].splitlines()[-1])
        gained = max(memory) - max(memory[: len(memory) // 2])
        met += [
            report(f"{mode}: claim and submit", outcome["rate"], "fields/s", ">= 10,000", outcome["rate"] >= 10_000),
            report(f"{mode}: errors", outcome["errors"], "", "0", outcome["errors"] == 0),
            report(f"{mode}: p99 of a claim under that load", p99(times), "ms", "< 10", p99(times) < 10),
            report(f"{mode}: fullest buffer", fullest, "jobs", f"<= {most}", fullest <= most),
            report(f"{mode}: the server's memory at its peak", max(memory), "MB", "< 250", max(memory) < 250),
            report(f"{mode}: of that, gained in the second half", gained, "MB", "< 10", gained < 10),
            storage(setup, mode),
        ]
    return met


def storage(setup: Setup, after: str) -> bool:
    """A field has a row, an opinion and a finished job in a pass. Rechecks and gaps add a little."""
    rows = " + ".join(f"(select count(*) from workmesh.{table})" for table in TABLES)
    size = " + ".join(f"pg_total_relation_size('workmesh.{table}')" for table in TABLES)
    query = f"select ({rows}) / sum(issued), ({size}) / sum(issued) from workmesh.chunks"
    rows_each, bytes_each = map(float, setup.sql(query).split("|"))
    return report(f"{after}: rows for a field issued ({bytes_each:,.0f} bytes)", rows_each, "", "< 4", rows_each < 4)


def create(setup: Setup) -> list[bool]:
    strategy = {"thin": 8, "next": 1, "random": 1}
    took = max(Connection(setup.url).put(f"huge-{number}", 10**20, strategy) for number in range(5))
    return [report("creating 10^20 fields, slowest of 5", took, "ms", "< 100", took < 100)]


def claims(url: str, name: str, fields: int, about: str) -> list[bool]:
    met, connection = [], Connection(url)
    for strategy in STRATEGIES:
        # A trace of recheck throughout, since turning it on has every field judged again.
        connection.put(name, fields, {"recheck": 1} | {strategy: 1_000_000})
        connection.timed("POST", f"/v1/campaigns/{name}/resume")
        took = connection.work(name, strategy)
        met.append(report(f"p99 of a claim, {about}: {strategy}", took, "ms", "< 10", took < 10))
    return met


def fresh(setup: Setup) -> list[bool]:
    return claims(setup.url, "fresh", 10**20, "10^20 fields")


def seed(setup: Setup) -> list[bool]:
    Connection(setup.url).put("late", 5_005_000, {"next": 1, "recheck": 1})
    call(f"{setup.url}/v1/campaigns/late/pause", {})
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda statements: setup.sql(PASS + statements), SEEDS))
    # Otherwise autovacuum would be going through all of the new rows while `late` is timed.
    setup.sql("vacuum analyze; checkpoint")
    return []


def late(setup: Setup) -> list[bool]:
    return claims(setup.url, "late", 5_005_000, "5 million settled, 99.9%")


def main() -> None:
    parts = {part.__name__: part for part in [nice, create, fresh, seed, late]}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--home")
    parser.add_argument("--seconds", type=int, default=10, help="how long each load on the nice routes lasts")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, server(args.binary, args.home or scratch, CONFIG) as url:
        met = [each for part in args.parts for each in parts[part](Setup(url, args.home or scratch, args.seconds))]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
