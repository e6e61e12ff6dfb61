"""Scripts that run where sparkwheels is not installed. `util.script_call` gets them there."""

from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
