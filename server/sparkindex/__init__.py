"""A package index for multi-GB wheels: a thin layer on pypiserver."""
