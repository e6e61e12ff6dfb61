"""The simple API, downloads and the page for people, as HTTP."""

import hashlib
import http.client
from html.parser import HTMLParser
from urllib.parse import urljoin

import pytest
import requests

from index.index_support import JSON, UPSTREAM, get, listed, make_wheel, post, publish
from sparkindex import simple
from sparkindex.instructions import pip_line
from sparkwheels.sources.upstream import is_ours
from sparkwheels.util.files import sha256

MARKUP = '"><script>alert(1)</script>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]


@pytest.fixture
def wheel(server, name, tmp_path):
    path = make_wheel(tmp_path, name, "1+sm121a.k", "Requires-Python: >=3.9,<4")
    assert post(server, name, path).ok
    return path


def test_html_and_json_say_the_same(index, name, wheel):
    page = get(index, f"{name}/simple/{name}/")
    (anchor,), file = Page(page.text).all("a"), listed(index, name, name)[wheel.name]
    assert anchor["href"] == f"{file['url']}#sha256={sha256(wheel)}"
    assert anchor["data-requires-python"] == file["requires-python"] == ">=3.9,<4"
    assert (file["hashes"], file["size"]) == ({"sha256": sha256(wheel)}, wheel.stat().st_size)
    url = urljoin(page.url, file["url"])
    assert "%2B" in url
    assert requests.get(url).content == wheel.read_bytes()
    digest = hashlib.sha256(requests.get(f"{url}.metadata").content).hexdigest()
    assert anchor["data-core-metadata"] == anchor["data-dist-info-metadata"] == f"sha256={digest}"
    assert file["core-metadata"] == {"sha256": digest}
    assert get(index, f"{name}/simple/", headers=JSON).json()["projects"] == [{"name": name}]


@pytest.mark.parametrize(
    ("accept", "kind"),
    [
        ("*/*", "text/html"),
        (f"{simple.JSON}, {simple.HTML}; q=0.1, text/html; q=0.01", simple.JSON),
        (f"{simple.JSON};q=0.1, {simple.HTML}", simple.HTML),
        ("application/vnd.pypi.simple.latest+json", simple.JSON),
        ("image/png", "text/plain"),
    ],
)
def test_the_accept_header_chooses(index, name, wheel, accept, kind):
    page = get(index, f"{name}/simple/{name}/", headers={"Accept": accept})
    assert page.headers["Content-Type"].partition(";")[0] == kind
    assert page.status_code == (406 if accept == "image/png" else 200)


def test_a_page_keeps_its_etag_until_it_changes(index, name, wheel):
    route = f"{name}/simple/{name}/"
    known = {"If-None-Match": get(index, route).headers["ETag"]}
    assert get(index, route, headers=known).status_code == 304
    index.yank(name, wheel.name, "", undo=False)
    assert get(index, route, headers=known).status_code == 200
    assert listed(index, name, name)[wheel.name]["yanked"] is True
    index.yank(name, wheel.name, "", undo=True)
    assert get(index, route, headers=known).status_code == 304


@pytest.mark.parametrize(
    ("headers", "status", "part"),
    [
        ({"Range": "bytes=10-19"}, 206, slice(10, 20)),
        ({"Range": "bytes=10-"}, 206, slice(10, None)),
        ({"Range": "bytes=-7"}, 206, slice(-7, None)),
        ({"Range": "bytes=10-999999"}, 206, slice(10, None)),
        ({"Range": "bytes=999999-"}, 416, slice(0)),
        ({"Range": "bytes=0-1,5-6"}, 200, slice(None)),
        ({"Range": "bytes=10-", "If-Range": '"other"'}, 200, slice(None)),
        ({"If-None-Match": "*"}, 304, slice(0)),
    ],
)
def test_ranges(index, wheel, headers, status, part):
    answer = get(index, f"-/files/{sha256(wheel)}/{wheel.name}", headers=headers)
    assert (answer.status_code, answer.content) == (status, wheel.read_bytes()[part])


def test_only_foreign_names_are_redirected(index, name):
    assert get(index, f"{name}/simple/numpy/").status_code == 404  # Nobody has said what is ours.
    index.claim(name, ["Not_Built.Yet"])
    assert get(index, f"{name}/simple/numpy/").headers["Location"] == f"{UPSTREAM}numpy/"
    for ours in ("not-built-yet", "Not_Built.Yet", "sparkwheels-stack", "Sparkwheels_Stack"):
        for ending in ("", "/"):
            route = f"{name}/simple/{ours}{ending}"
            while (answer := get(index, route)).is_redirect:
                assert answer.headers["Location"].startswith(f"{index.url}/{name}/simple/")
                route = answer.headers["Location"].removeprefix(f"{index.url}/")
            assert answer.status_code == 404


def test_pypiservers_own_routes_answer_under_a_profile_and_a_release(index, name, tmp_path):
    release = publish(index, name, [wheel := make_wheel(tmp_path, name, "1+sm121a.k")])
    publish(index, name, [make_wheel(tmp_path, name, "2+k")], promote=False)
    for top in (f"{index.url}/{name}", f"{index.url}/{name}/releases/{release.id}"):
        page = requests.get(f"{top}/packages")
        links = [urljoin(page.url, anchor["href"]) for anchor in Page(page.text).all("a")]
        assert f"{top}/packages/{wheel.name}#sha256={sha256(wheel)}" in links and len(links) == 2
        described = requests.get(f"{top}/{name.upper()}/json").json()
        assert described["info"] == {"version": "1+sm121a.k"}
        (file,) = described["releases"]["1+sm121a.k"]
        assert requests.get(file["url"]).content == wheel.read_bytes()
        assert requests.get(f"{top}/packages/{name}-2+k-py3-none-any.whl").status_code == 404
        assert requests.get(f"{top}/numpy/json").status_code == 404


@pytest.mark.parametrize("header", ["Host", "X-Forwarded-Host"])
@pytest.mark.parametrize("host", ["[", "a:b", "a b", "a/b", "$(id)"])
def test_a_bad_host_header_is_refused(index, name, header, host):
    for route in ("", name, f"{name}/simple", "health"):
        assert get(index, route, headers={header: host}).status_code == 400


@pytest.mark.parametrize(
    ("needed", "says"),
    [
        (None, "Needs driver 580 or newer."),
        (570, "Needs driver 580 or newer."),
        (595, "Needs driver 595 or newer for all of its kernels."),
    ],
)
def test_the_page_names_one_driver_as_needed(index, name, tmp_path, needed, says):
    audit = {"ok": True, "driver_needed": needed}
    publish(index, name, [make_wheel(tmp_path, name, "1+k")], audit=audit)
    text = Page(get(index, f"{name}/").text).text
    assert says in text and text.count("or newer") == 1


@pytest.mark.parametrize(
    ("tag", "python"),
    [("py3-none-any", "3.12"), ("cp38-abi3-linux_aarch64", "3.12"), ("cp313-cp313-any", "3.13")],
)
def test_the_page_names_a_python_that_the_wheels_fit(index, name, tmp_path, tag, python):
    publish(index, name, [make_wheel(tmp_path, name, "1+k", tag=tag)])
    text = Page(get(index, f"{name}/").text).text
    assert f"python{python} -m venv" in text and f"--python {python} " in text


def test_a_builder_never_takes_it_for_upstream(index, name, wheel):
    assert is_ours(f"{index.url}/{name}/simple/")
    assert is_ours(f"{index.url}/no-such-profile/simple/")


@pytest.mark.parametrize(
    "route",
    [
        "/../index-token",
        "/-/files/../../index-token",
        f"/-/files/{'0' * 64}/..%2F..%2Findex-token",
        f"/-/files/{'0' * 64}/..",
        "/-/profiles/..",
        "/-/projects/%2e%2e",
        "/%2e%2e/simple/",
        "/a/releases/../manifest.json",
        "/a%00/simple/",
        "/%ff/simple/",
    ],
)
def test_no_name_leads_out_of_the_store(server, route):
    connection = http.client.HTTPConnection("127.0.0.1", server.options.port)
    connection.request("GET", route)
    answer = connection.getresponse()
    assert answer.status in (400, 404)
    assert server.token not in answer.read().decode()
    connection.close()


def test_the_page_for_people_shows_releases_with_text_as_text(index, name, tmp_path):
    finding = {"id": "no-kernels", "message": MARKUP, "accepted": MARKUP}
    audit = {"ok": True, "findings": [finding]}
    old = publish(index, name, [make_wheel(tmp_path, name, "1+k")])
    new = publish(index, name, [make_wheel(tmp_path, name, "2+k")], patches=[MARKUP], audit=audit)
    index.yank(name, new.wheels[0].filename, MARKUP, undo=False)
    page = Page(get(index, f"{name}/").text)
    assert [each["id"] for each in page.all("details")] == [new.id, old.id]
    assert pip_line(f"{index.url}/{name}/simple/") in page.text
    assert page.text.count(MARKUP) == 4 and not page.all("script")
    for link in page.all("a"):
        assert requests.get(urljoin(f"{index.url}/{name}/", link["href"])).ok
    (anchor,) = Page(get(index, f"{name}/simple/{name}/").text).all("a")
    assert anchor["data-yanked"] == MARKUP
