"""Start vLLM with no GPU and no weights, and note what it chooses, loads and allocates.

This package runs in a release's environment, as `python -m dry_run`, so it imports nothing from
sparkwheels. vLLM's own code makes every decision; we replace only what needs hardware. Start
reading at `ask` in questions.py. Only internals.py says where vLLM keeps a name.
"""
