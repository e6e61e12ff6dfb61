"""Keep a node's model cache writable by its owner. `image.run` writes to it as root."""

from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.engines.commands import ContainerSpec, Mount
from sparkwheels.image.naming import LAYER_LABEL
from sparkwheels.util import console
from sparkwheels.util.errors import Failure


def return_to_owner(node: Node, image: str | None) -> None:
    """Give the cache's owner whatever containers have left to root.

    That takes a container of `image`, or by default of any image that sparkwheels has made.
    """
    if not node.engine or node.engine.rootless:
        return  # Under a rootless engine, a container's root is the user already.
    folders = [node.models.home, node.models.hub]
    try:
        owners = remote.call(node.host, remote.AGENT, "rightful_owners", folders=folders)
        for folder, owner in owners.items():
            chown = ["find", "/cache", "-user", "0", "-exec", "chown", "-h", owner, "{}", "+"]
            mounts = [Mount(folder, "/cache", "rw")]
            spec = ContainerSpec(image or _any_image(node), chown, user="0", mounts=mounts)
            node.client.run(spec)
    except Failure as failure:
        console.warn(f"{node.host}: files in {folders[0]} still belong to root: {failure.message}")


def _any_image(node: Node) -> str:
    for inspection in node.client.images(label=LAYER_LABEL):
        return str(inspection["Id"])
    raise Failure("there is no image yet with which to change that")
