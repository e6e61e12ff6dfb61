from sparkwheels.cli import namespace

__all__ = ["namespace"]
