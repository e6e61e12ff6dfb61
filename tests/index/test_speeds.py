"""What a release records of the GPUs that it passed on, and the models that it served."""

import pytest

from index.index_support import get, make_release, make_wheel, publish, put
from sparkwheels.index import Speed, record_speed
from sparkwheels.util.errors import Failure


def test_speeds_are_kept_and_shown(remote, home, index, name, tmp_path):
    release = make_release(name, [wheel := make_wheel(tmp_path, name, "1+k")])
    put(index, wheel)
    index.stage(release)
    record_speed(home, release, "<otter>", Speed(1.0, 1.0, "earlier"))
    record_speed(home, release, "<otter>", Speed(2400.0, 31.25, "here"))
    assert index.state(name)["releases"][release.id]["speeds"] == {
        "<otter>": {
            "prefill": 2400.0,
            "decode": 31.25,
            "conditions": "here",
            "first_token": 0,
            "concurrent": 0,
        }
    }
    page = get(index, f"{name}/").text
    assert "&lt;otter&gt;</code> at 31.2 tokens a second, and read its prompt at 2,400" in page

    with pytest.raises(Failure, match=r"measured\.decode"):
        record_speed(home, release, "otter", Speed(1.0, "fast", "here"))


def test_the_page_names_the_gpus_that_a_release_passed_on(index, name, tmp_path):
    release = publish(index, name, [make_wheel(tmp_path, name, "1+k")])
    index.record_smoke(release, "load", [], "NVIDIA GB10", "580.95")  # No kernel ran.
    assert "Has not run on a GPU." in get(index, f"{name}/").text
    for depth, driver in (("serve", "580.95"), ("kernels", "580.95"), ("kernels", "590.1")):
        index.record_smoke(release, depth, [], "NVIDIA GB10", driver)
    index.record_smoke(release, "load", [])
    page = get(index, f"{name}/").text
    assert "GB10 with driver 580.95 (serve)" in page and "driver 590.1 (kernels)" in page
    assert "580.95 (kernels)" not in page and "Has not run" not in page
