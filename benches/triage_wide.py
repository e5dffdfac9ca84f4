#!/usr/bin/env python3
"""Times the triage pipeline on very many tiny files and on a few huge ones, through `ingest` and through the inbox.

    benches/triage_wide.py target/release/workmesh [--tiny 10000 100000] [--huge-gb 1]

Each row has a new server. The time for a file should not grow with their number, nor memory with their size.
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from harness import call, server, wait_until
from triage import server_status

CONFIG = '[pipelines.files]\npreset = "triage"\ndir = "files"\ninbox = "inbox"\ninbox_settle = 0\n'
LINE = b"The harbour was quiet that morning, and the boats had not yet gone out.\n"
GIF = b"GIF89a\x20\0\x10\0\0\0\0;"
UNKNOWN = b"\x01\x02\0\x03"


def make_tiny(folder: Path, count: int) -> None:
    """A third each for done/, text_done/ and binary/, a thousand to a folder."""
    for number in range(count):
        file = folder / str(number // 1000) / str(number)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes((GIF, LINE, UNKNOWN)[number % 3] + str(number).encode())


def make_huge(folder: Path, gigabytes: int) -> None:
    folder.mkdir()
    for name, start in ("picture", GIF), ("text", LINE), ("unknown", UNKNOWN):
        megabyte = (start * 10**6)[: 10**6]
        with (folder / name).open("wb") as file:
            file.writelines(megabyte for _ in range(1000 * gigabytes))


def row(binary: str, name: str, folder: Path, count: int, way: str) -> None:
    home = folder.with_name(f"{folder.name}-{way}")
    home.mkdir()
    os.sync()
    with server(binary, str(home), CONFIG) as url:
        wait_until((home / "inbox").exists)
        began = time.perf_counter()
        if way == "ingest":
            command = [binary, "ingest", "files", str(folder), "--url", url, "--wait"]
            subprocess.run(command, check=True, capture_output=True)
        else:
            folder.rename(home / "inbox" / folder.name)
            wait_until(lambda: call(f"{url}/v1/queues/files")["counts"]["completed"] == count, 3600)
        seconds = time.perf_counter() - began
        peak = int(re.findall(r"VmHWM:\s+(\d+)", server_status(str(home)).read_text())[0]) * 1024 / 1e6
    print(f"| {name} | {way} | {seconds:.1f} s | {seconds / count * 1000:,.2f} | {peak:.0f} MB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--tiny", type=int, nargs="*", default=[10_000, 100_000], help="numbers of tiny files")
    parser.add_argument("--huge-gb", type=int, default=1, help="the size of each of three files; 0 leaves them out")
    args = parser.parse_args()

    print("| files | through | time | ms a file | the server's peak memory |\n|---|---|---:|---:|---:|")
    # Nothing is deleted until the end, because ext4 without a journal is slow to create files just after that.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        Path(scratch).chmod(0o755)
        for count in args.tiny:
            make_tiny(folder := Path(scratch, str(count)), count)
            for way in "ingest", "inbox":
                row(args.binary, f"{count:,} tiny", folder, count, way)
        if args.huge_gb:
            make_huge(folder := Path(scratch, "huge"), args.huge_gb)
            for way in "ingest", "inbox":
                row(args.binary, f"3 of {args.huge_gb} GB", folder, 3, way)


if __name__ == "__main__":
    main()
