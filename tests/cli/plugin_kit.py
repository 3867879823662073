import textwrap
from pathlib import Path


def install_plugin(source):
    """In the working directory, where `python -m shinobi` finds it."""
    Path("mine.py").write_text("from shinobi import hookimpl\n" + textwrap.dedent(source))
    Path("mine-1.dist-info").mkdir()
    Path("mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("mine-1.dist-info/entry_points.txt").write_text("[shinobi]\nmine = mine\n")
