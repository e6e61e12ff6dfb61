"""Write the model of each of smoke's cases under the working folder. It needs torch."""

import math
from pathlib import Path

from serve_check import seeded_models
from serve_check.cases import CASES
from serve_check.server import Completion

for name, case in CASES.items():
    reference = Path(f"{name}.reference")
    seeded_models.write(Path(name), reference, experts=case.experts, weights=case.weights)
    [scores] = seeded_models.score(reference, [Completion([1, 2, 3], [4, 5], [])])
    assert len(scores) == 2 and all(map(math.isfinite, scores)), name
