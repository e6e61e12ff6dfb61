"""Copy an image to hosts. Each gets only the layers that it lacks, and the tags once verified."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from statistics import mode
from typing import Literal

from sparkwheels.core.platforms import PLATFORMS, Cpu, parse_cpu
from sparkwheels.deploy.hosts import fast_link, pipes
from sparkwheels.deploy.hosts.host import LOCALHOST, Host
from sparkwheels.deploy.hosts.images import StoredImage
from sparkwheels.deploy.hosts.nodes import Node, inspect_node
from sparkwheels.deploy.hosts.remote import try_each
from sparkwheels.deploy.shipping import archive
from sparkwheels.engines.commands import ContainerSpec, Mount
from sparkwheels.image.tags import retag
from sparkwheels.scripts import SCRIPTS
from sparkwheels.util import console, process
from sparkwheels.util.errors import Failure
from sparkwheels.util.script_call import ScriptCall, loader

INCOMING = "localhost/sparkwheels-incoming"
SAVE_LAYERS = SCRIPTS / "save_layers.py"


@dataclass(frozen=True)
class Delivery:
    host: str
    action: Literal["present", "sent", "failed"]
    layers_sent: int = 0
    bytes_sent: int = 0
    error: str | None = None
    hint: str | None = None


@dataclass(frozen=True)
class Shipment:
    image: StoredImage
    deliveries: tuple[Delivery, ...]


@dataclass(frozen=True)
class _Transfer:
    node: Node
    layers: frozenset[str]


def common_cpu(hosts: Sequence[Host]) -> Cpu:
    """Return the CPU that most of the other hosts have, or this machine's if none answers."""
    others = [host for host in hosts if not host.is_local]
    answers = try_each(lambda host: process.run(host.command(["uname", "-m"])), others)
    cpus = [cpu for answer in answers for cpu in PLATFORMS if cpu in str(answer).split()]
    return mode(cpus) if cpus else parse_cpu()


def ship(
    reference: str, hosts: Sequence[Host], engine: str = "auto", cpu: Cpu | None = None
) -> Shipment:
    """Copy an image to hosts. It must be for `cpu`, or by default for each host's own CPU."""
    source = inspect_node(LOCALHOST, reference, engine)
    program = source.working_engine().program
    if (image := source.image) is None:
        raise Failure(f"{program} has no image {reference}", "Run `sparkwheels image.build` first.")

    results: dict[str, Delivery] = {}
    transfers: list[_Transfer] = []
    planned = try_each(partial(_plan_transfer, source, image, engine, cpu), hosts)
    for host, transfer in zip(hosts, planned, strict=True):
        if isinstance(transfer, Failure):
            results[host.name] = _failed(host, transfer)
        elif transfer is None:
            results[host.name] = Delivery(host.name, "present")
        else:
            transfers.append(transfer)
    results |= _deliver(source, image, transfers)

    whole = frozenset(image.layers)
    retries = [
        _Transfer(transfer.node, whole)
        for transfer in transfers
        if transfer.layers != whole and results[transfer.node.host.name].error
    ]
    for host in (transfer.node.host for transfer in retries):
        console.warn(f"{host}: {results[host.name].error}; sending the whole image instead")
    for name, second in _deliver(source, image, retries).items():
        results[name] = replace(second, bytes_sent=results[name].bytes_sent + second.bytes_sent)
    return Shipment(image, tuple(results[host.name] for host in hosts))


def _failed(host: Host, failure: Failure, bytes_sent: int = 0) -> Delivery:
    return Delivery(host.name, "failed", 0, bytes_sent, failure.message, failure.hint)


def _plan_transfer(
    source: Node, image: StoredImage, engine: str, cpu: Cpu | None, host: Host
) -> _Transfer | None:
    """Work out which layers a host lacks. If it has the whole image, tag that and return None."""
    node = inspect_node(host, engine=engine)
    wanted = PLATFORMS[cpu or parse_cpu(node.cpu)]
    if wanted != image.platform and not host.is_local:
        raise Failure(
            f"the image is for {image.platform}, not {wanted}",
            f"Run wheels.all and then image.build, both with --platform {wanted}.",
        )
    held = node.images()
    for candidate in held:
        if _is_same(source, image, node, candidate):
            with suppress(Failure):
                _verify_and_tag(node, candidate, image)
                return None
    return _Transfer(
        fast_link.for_copying(node), frozenset(image.layers[image.layers_held(held) :])
    )


def _has_containerd(*nodes: Node) -> bool:
    return all(node.working_engine().store == "containerd" for node in nodes)


def _is_same(source: Node, ours: StoredImage, node: Node, theirs: StoredImage) -> bool:
    """Compare two images, also by id where the stores allow: other launchers compare ids."""
    id_differs = _has_containerd(source, node) and ours.id != theirs.id
    return ours.content == theirs.content and not id_differs


def _deliver(
    source: Node, image: StoredImage, transfers: Sequence[_Transfer]
) -> dict[str, Delivery]:
    if not transfers:
        return {}
    incoming = f"{INCOMING}:{os.urandom(6).hex()}"

    def finish(pair: tuple[_Transfer, pipes.Upload]) -> None:
        transfer, load = pair
        try:
            load.finish()
            arrived = transfer.node.find_image(incoming)
            if not arrived or not _is_same(source, image, transfer.node, arrived):
                raise Failure("what arrived differs from the image here, in layers or config")
            _verify_and_tag(transfer.node, arrived, image)
        finally:
            if image.tags:  # Removing an image's only name would delete the image.
                with suppress(Failure):
                    transfer.node.client.remove_image(incoming, keep_parents=True)

    with ExitStack() as stack:
        loads = [(transfer, _start_load(stack, transfer, image)) for transfer in transfers]
        targets = [
            archive.Recipient(load, each.layers, _has_containerd(each.node)) for each, load in loads
        ]
        save = _choose_save(source, image, transfers)
        archive.relay(
            save, image.layers, targets, incoming, image.id if _has_containerd(source) else None
        )
        failures = try_each(finish, loads)
    return {
        transfer.node.host.name: _failed(transfer.node.host, failure, load.sent)
        if failure
        else Delivery(transfer.node.host.name, "sent", len(transfer.layers), load.sent)
        for (transfer, load), failure in zip(loads, failures, strict=True)
    }


def _choose_save(source: Node, image: StoredImage, transfers: Sequence[_Transfer]) -> archive.Save:
    """Return what writes the image's archive: with only the wanted layers, where we can."""
    wanted = {layer for transfer in transfers for layer in transfer.layers}
    engine = source.working_engine()
    # A containerd store must be told the size of the layers that it has, too.
    needs_all = wanted == set(image.layers) or any(_has_containerd(t.node) for t in transfers)
    if engine.store == "classic" and not needs_all:
        folders = ("image/overlay2", "overlay2")
        mounts = [Mount(f"{engine.root}/{folder}", f"/store/{folder}") for folder in folders]
        spec = ContainerSpec(image.id, loader(), user="0", mounts=mounts, stdin=True, log_bytes=0)

        def call(layers: Iterable[str]) -> str:
            return ScriptCall(SAVE_LAYERS, "save", {"image_id": image.id, "wanted": [*layers]}).line

        with suppress(Failure):  # The image has no Python, or the store another layout.
            source.client.run(spec, call([]))
            return partial(pipes.saving, source.client.run_command(spec), call(wanted))
    return partial(pipes.saving, source.client.save_command(image.id))


def _start_load(stack: ExitStack, transfer: _Transfer, image: StoredImage) -> pipes.Upload:
    label = (
        f"{transfer.node.host}: sending {len(transfer.layers)} of {len(set(image.layers))} layers"
    )
    report = stack.enter_context(console.progress(label, "bytes"))
    load = transfer.node.host.command(transfer.node.client.load_command())
    return stack.enter_context(pipes.uploading(load, report))


def _verify_and_tag(node: Node, theirs: StoredImage, ours: StoredImage) -> None:
    """Give a host's copy our tags, once its engine has shown that it can assemble the layers."""
    node.client.check_layers(theirs.id)
    for tag in ours.tags:
        if tag not in theirs.tags:
            retag(node.client, theirs.id, tag, node.host.name)
