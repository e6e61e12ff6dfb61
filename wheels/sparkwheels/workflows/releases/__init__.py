"""Work on a release that exists: audit it, make its image, mirror and verify its files."""
