"""The bytecode that an image's layers hold."""

import subprocess
import sys
import time

from gitserver import write_files
from sparkwheels.image import bytecode
from sparkwheels.scripts import install_layer


def test_a_layer_compiles_its_own_modules_and_a_mod_can_still_edit_them(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "pycache_prefix", None)
    write_files(tmp_path, {"lower.py": ""})
    since = (tmp_path / "lower.py").stat().st_ctime + 0.01
    time.sleep(0.05)  # File times advance in ticks.
    unused = ["sympy/tests/test_a.py", "transformers/models/bert/modeling_bert.py"]
    used = ["engine.py", "transformers/models/auto/modeling_auto.py"]
    write_files(tmp_path, dict.fromkeys(unused + used, "print(1)") | {"template.py": "{% if %}"})
    install_layer.compile_bytecode(tmp_path, bytecode.PATTERN, since)
    compiled = {path.name.partition(".")[0] for path in tmp_path.rglob("*.pyc")}
    assert compiled == {"engine", "modeling_auto"}

    (tmp_path / "engine.py").write_text("print(2)")  # The same size, in the same second.
    argv = [sys.executable, "-c", "import engine"]
    assert subprocess.check_output(argv, cwd=tmp_path, text=True) == "2\n"
