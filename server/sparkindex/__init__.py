"""A package index for multi-GB wheels and whole releases, as a layer on pypiserver."""
