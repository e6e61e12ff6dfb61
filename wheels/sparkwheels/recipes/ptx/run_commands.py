"""Run lists of commands side by side. Runs in the builder."""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path


def run(commands: list[list[str]], log: str) -> None:
    with open(log, "wb") as output:
        for command in commands:
            subprocess.run(command, stdout=output, check=True)


def main(listing: str, jobs: str) -> None:
    work = json.loads(Path(listing).read_text())
    # After a killed step this is run again, and must not repeat what has been kept.
    work = [each for each in work if not Path("parts", each["part"]).is_file()]
    with ThreadPoolExecutor(int(jobs)) as pool:
        futures = [pool.submit(run, each["commands"], each["log"]) for each in work]
        for count, future in enumerate(as_completed(futures), 1):
            try:
                future.result()
            except subprocess.CalledProcessError as error:
                pool.shutdown(cancel_futures=True)
                print(f"This command failed: {shlex.join(error.cmd)}")
                sys.exit(error.returncode if error.returncode > 0 else 128 - error.returncode)
            print(f"[{count}/{len(futures)}] done", flush=True)  # Read as ninja's progress is.


if __name__ == "__main__":
    main(*sys.argv[1:])
