"""The costs that a first build assumes, against those that were measured.

spark-compiles.csv has the files of profile `spark` that took over 2 GB or 100 seconds, from the
cache/costs.json of the build in docs/benchmarks.md.
"""

import csv
from pathlib import Path

from sparkwheels.recipes.flashinfer.costs import FILE_COSTS, module_cost
from sparkwheels.recipes.vllm import source
from sparkwheels.scripts.compiler_launcher import estimate

TABLE = Path(__file__).parents[1] / "fixtures/spark-compiles.csv"
MEASURED = list(csv.DictReader(TABLE.read_text().splitlines()))
COSTS = {"flashinfer": FILE_COSTS, "vllm": source.COSTS}


def assumed(row):
    return estimate(row["file"], {}, list(COSTS[row["component"]]))


def test_no_file_needs_more_memory_than_is_reserved_for_it():
    for row in MEASURED:
        reserved, _ = assumed(row)
        assert int(row["bytes"]) <= reserved, row["file"]


def test_no_long_file_is_taken_for_a_short_one():
    for row in MEASURED:
        _, seconds = assumed(row)
        assert float(row["seconds"]) <= 2 * seconds, row["file"]


def test_an_estimate_allows_for_the_largest_file():
    for row in MEASURED:
        folder = row["file"].partition("/")[0]
        whole = source.OWN_KERNELS if row["component"] == "vllm" else module_cost(folder)
        assert int(row["bytes"]) <= whole.memory, row["file"]
