"""Copy images and large files to hosts."""
