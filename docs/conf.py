"""Sphinx's settings. The source directory is the whole project, so links work as in Markdown."""

import re
import shutil
import sys
from pathlib import Path

from shinobi import __version__

DOCS = Path(__file__).parent
sys.path.insert(0, str(DOCS))

project, release, author = "shinobi", __version__, "the shinobi contributors"
copyright = author
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs", "docs/**"]
include_patterns += ["examples", "examples/*", "examples/*/README.md"]
exclude_patterns = [".*", "build", "selfcal-demo*", "shinobi-*"]
source_suffix = {".md": "markdown"}
myst_heading_anchors = 3
# It would turn the -- of an option into a dash.
smartquotes = False
html_theme, html_title = "furo", f"shinobi {release}"


def write_references(app):
    from references import PAGES

    shutil.rmtree(DOCS / "reference", ignore_errors=True)
    (DOCS / "reference").mkdir()
    for name, lines in PAGES.items():
        (DOCS / f"reference/{name}.md").write_text("\n".join(lines()) + "\n")


def link_directories(app, name, source):
    """A link to an example's directory leads to its README, as it does on a Git host."""
    source[0] = re.sub(r"(\]\([./]*examples/[\w-]+)/?\)", r"\1/README.md)", source[0])


def add_contents(app, name, source):
    """The pages in the order of the README's table, then any that it lacks."""
    if name != root_doc:
        return
    pages = sorted(app.env.found_docs - {root_doc})
    listed = re.findall(r"(?m)^\| \[.*?\]\((docs/[\w-]+)\.md\)", source[0])
    parts = {
        "Manual": [*listed, *(page for page in pages if Path(page).parent.name == "docs")],
        "Reference": [page for page in pages if page.startswith("docs/reference/")],
        "Project": [page for page in pages if not page.startswith("docs/")],
    }
    for caption, names in parts.items():
        entries = "\n".join(dict.fromkeys(names))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def setup(app):
    app.connect("builder-inited", write_references)
    app.connect("source-read", link_directories)
    app.connect("source-read", add_contents)
