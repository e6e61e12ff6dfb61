"""The same inputs give the keys and digests that they gave in the first release."""

import pytest

from release_tour import SPARK, keys_on_a_spark, project_on
from sparkwheels import patches

KEYS = {
    ("quick", "aarch64"): {
        "vllm": "9d021242b0d0",
        "flashinfer": "ac5a3d4134fd",
        "flashinfer-jit-cache": "cbafa1e9201c",
        "triton": "b4f996df8eec",
        "cuda-home": "2d3a71683ab0",
    },
    ("quick", "x86_64"): {
        "vllm": "42e9bcfbc96e",
        "flashinfer": "4bc7f926c206",
        "flashinfer-jit-cache": "cdecf2e8adfe",
        "triton": "c3741bf7ae8c",
        "cuda-home": "362188fc9ee4",
    },
    ("core", "aarch64"): {
        "vllm": "5d910f7062aa",
        "flashinfer": "ac5a3d4134fd",
        "flashinfer-jit-cache": "cbafa1e9201c",
        "triton": "b4f996df8eec",
        "cuda-home": "2d3a71683ab0",
    },
    ("core", "x86_64"): {
        "vllm": "e78f1200f313",
        "flashinfer": "4bc7f926c206",
        "flashinfer-jit-cache": "cdecf2e8adfe",
        "triton": "c3741bf7ae8c",
        "cuda-home": "362188fc9ee4",
    },
}
DIGESTS = [
    "c2b62cef99e56a41",
    "d074db9743f37f5f",
    "6d730fa789c72603",
    "bca817f61f0a9c9f",
    "fb5d58db9a3f420b",
]
EVERY_KIND_OF_DIFF = """\
diff --git a/old.py b/new.py
similarity index 90%
rename from old.py
rename to new.py
--- a/old.py
+++ b/new.py
@@ -1,2 +1,2 @@
-a = 1
+a = 2
 b = 2
diff --git a/run b/run
old mode 100644
new mode 100755
diff --git a/run b/run.copy
similarity index 100%
copy from run
copy to run.copy
diff --git a/empty.bin b/empty.bin
new file mode 100644
index 0000000000000000000000000000000000000000..f76dd238ade08917e6712764a16a22005a50573d
GIT binary patch
literal 1
IcmZPo000310RR91

literal 0
HcmV?d00001

"""


@pytest.mark.parametrize("cpu", ["aarch64", "x86_64"])
@pytest.mark.parametrize("profile", ["quick", "core"])
def test_the_released_profiles_keep_their_locks_and_keys(state, monkeypatch, profile, cpu):
    monkeypatch.chdir(state / "shipped")
    assert keys_on_a_spark(cpu, profile) == KEYS[profile, cpu]


@pytest.mark.parametrize("profile", ["spark", "mxfp4", "example-plugin", "example-transformers"])
def test_the_other_released_profiles_still_load(state, monkeypatch, profile):
    monkeypatch.chdir(state / "shipped")
    assert "vllm" in project_on(SPARK, "aarch64", profile).patches


def test_patch_digests(state, tmp_path):
    (tmp_path / "every.patch").write_text(EVERY_KIND_OF_DIFF)
    paths = [*sorted((state / "shipped/patches/vllm").iterdir()), tmp_path / "every.patch"]
    assert [patches.load(path, path.name).digest[:16] for path in paths] == DIGESTS
