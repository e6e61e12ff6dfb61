import huggingface_hub
import pytest

from deploy.conftest import rig  # noqa: F401
from serving.hub import open_hub


@pytest.fixture
def hub(monkeypatch):
    with open_hub() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", server.url)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        yield server
