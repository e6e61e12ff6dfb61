"""What a server's container adds to the real vLLM, torch and FlashInfer does its job there."""

import json

from deploy.described import image, spark
from sparkwheels.deploy.containers.launch import Placement, parse_options
from sparkwheels.deploy.hosts.host import LOCALHOST
from sparkwheels.deploy.hosts.host_lists import HostList
from sparkwheels.deploy.network import find_links
from sparkwheels.recipes.flashinfer.serving import Attention
from sparkwheels.scripts import SCRIPTS
from sparkwheels.serving.running import precompile
from sparkwheels.serving.running.command import secure_command
from sparkwheels.serving.running.containers import server_container
from sparkwheels.util import script_call
from sparkwheels.util.script_call import ScriptCall

# In place of `vllm serve`: build its app from the same words, and join torch's rendezvous.
SERVER = r"""
import json, os, re, socket, sys
from pathlib import Path

import torch.distributed, vllm.platforms
from starlette.testclient import TestClient
from vllm.platforms.interface import UnspecifiedPlatform

UnspecifiedPlatform.device_type = "cpu"  # The parser asks for a device's defaults.
vllm.platforms._current_platform = UnspecifiedPlatform()
from vllm.entrypoints.cli.serve import make_arg_parser
from vllm.entrypoints.openai.api_server import build_app
from vllm.plugins import load_general_plugins
from vllm.utils.argparse_utils import FlexibleArgumentParser

def open_routes(middleware, headers):
    args.middleware = middleware
    app = build_app(args, ("generate",))
    client = TestClient(app, raise_server_exceptions=False)
    paths = {*app.openapi()["paths"], *(getattr(route, "path", "/") for route in app.routes)}
    return sorted(
        path for path in paths
        if any(
            client.request(method, re.sub("{.*?}", "x", path), headers=headers).status_code != 401
            for method in ("GET", "POST", "PUT", "DELETE")
        )
    )

def store_addresses(port):
    for _ in range(2):  # The second time, torch shares the store that it has.
        stores.append(next(torch.distributed.rendezvous(f"tcp://127.0.0.2:{port}", 0, 1)))
    rows = [line.split() for path in Path("/proc/net").glob("tcp*") for line in path.open()]
    return [row[1][:-5] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")]

stores = []
found = {"store by default": store_addresses(29501)}
load_general_plugins()
found["store"] = store_addresses(29502)
args = make_arg_parser(FlexibleArgumentParser()).parse_args(sys.argv[1:])
found["host"], guard, key = args.host, list(args.middleware), {"Authorization": "Bearer hush"}
found["open by default"] = open_routes([], {})
found["open"], found["open to the key"] = open_routes(guard, {}), open_routes(guard, key)
print(json.dumps(found), flush=True)
os._exit(0)
"""
BUILD_AGAIN = """
import sys
by_name = {}
exec(open(sys.argv[1]).read(), by_name)
spec = by_name["generate"](sys.argv[2])
before = spec.jit_library_path.stat().st_mtime_ns
spec.build()
print("kept" if spec.jit_library_path.stat().st_mtime_ns == before else "compiled again")
"""


def test_a_key_guards_every_route_and_torchs_store_keeps_to_the_link(sandbox, home):
    (sandbox.root / "server.py").write_text(SERVER)
    words = ["python", sandbox.path("server.py"), "acme/otter", "--api-key", "hush"]
    words += ["--gpu-memory-utilization", "0.8"]
    options = parse_options(HostList((LOCALHOST,)))
    command = secure_command(home, "otter", words, {}, options, expose=True)
    nodes = [spark(1), spark(2)]
    ends = zip(nodes, find_links(nodes), strict=True)
    placements = [Placement(node, "image", image(), link) for node, link in ends]
    spec = server_container(command, placements, 0)

    env = {**spec.env, **spec.secrets, "VLLM_SERVER_DEV_MODE": "1"}  # That adds the most routes.
    found = json.loads(sandbox.adding(env).run("", *spec.argv))
    assert "/invocations" in found["open by default"]
    assert (found["host"], found["open"]) == ("0.0.0.0", ["/health"])
    assert {"/v1/completions", *found["open by default"]} <= set(found["open to the key"])
    assert set("".join(found["store by default"])) == {"0"}
    assert found["store"] == ["0200007F"]  # 127.0.0.2, as the kernel lists it.


def test_a_module_compiled_beforehand_is_not_compiled_again_on_another_node(sandbox):
    name = Attention(128, 2).modules()[-1]  # One of the smallest, and in no jit-cache of ours.
    cache, generator = sandbox.path("cache"), precompile.LISTING / "by_name.py"
    env = {"FLASHINFER_WORKSPACE_BASE": cache, "FLASHINFER_CUDA_ARCH_LIST": "12.1a"}
    sandbox = sandbox.adding(env)

    def call(script, function, redirection="", **arguments):
        variable = {script_call.VARIABLE: ScriptCall(script, function, arguments).line}
        argv = ["sh", "-c", f'"$@" {redirection}', "sh", *script_call.loader("python")]
        return sandbox.adding(variable).run("", *argv)

    call(precompile.BUILD_MODULES, "build", **precompile.build_call([name], 5 << 30).arguments)
    files, packed = SCRIPTS / "cache_files.py", sandbox.path("packed")
    names = json.loads(call(files, "listing", root=cache))
    assert any(path.endswith(f"/{name}.so") for path in names)
    call(files, "pack", f">{packed}", root=cache, names=names)
    (sandbox.root / "cache").rename(sandbox.root / "first-node")
    call(files, "unpack", f"<{packed}", root=cache)
    assert sandbox.run("", "python", "-c", BUILD_AGAIN, sandbox.script(generator), name) == "kept"
