"""Keep a node's model cache writable by its owner. Containers write to it as root."""

from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.nodes import Node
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
        program = node.engine.program
        error = remote.call(
            node.host, remote.AGENT, "return_files", program=program, image=image, folders=folders
        )
    except Failure as failure:
        error = failure.message
    if error:
        console.warn(f"{node.host}: some files in {node.models.home} still belong to root: {error}")
