"""Smoke is tested on the same small project as the rest of the pipeline."""

from integrity.conftest import packages, server, tiny  # noqa: F401
