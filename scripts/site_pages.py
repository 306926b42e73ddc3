"""MkDocs hooks that add the repository's other files to the site, so that links written for a clone work there too."""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
PAGES = {"README.md": "index.md", "CONTRIBUTING.md": "CONTRIBUTING.md", "CHANGELOG.md": "CHANGELOG.md"}
"""The site's name for each page at the top of the repository."""
SOURCES = ["LICENSE", "agents/presets/presets.toml", *(f"examples/{path.name}" for path in ROOT.glob("examples/*.py"))]


def on_files(files: Files, config: Any) -> Files:
    for name, page in PAGES.items():
        files.append(File.generated(config, page, content=(ROOT / name).read_text("utf-8")))
    for name in SOURCES:
        listing = f"# {name}\n\n````{Path(name).suffix[1:]}\n{(ROOT / name).read_text('utf-8')}````\n"
        files.append(File.generated(config, f"source/{name}.md", content=listing))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Point each link at its target's place in the site. One to a file that does not exist then fails the build."""
    here = posixpath.dirname(page.file.src_uri)
    origin = "" if page.file.src_uri in PAGES.values() else posixpath.join("docs", here)

    def moved(link: re.Match[str]) -> str:
        name = posixpath.normpath(posixpath.join(origin, link[2]))
        target = PAGES.get(name) or (f"source/{name}.md" if name in SOURCES else name.removeprefix("docs/"))
        return link[1] + posixpath.relpath(target, here or ".")

    return markdown if here.startswith("source") else re.sub(r'(\]\(|src=")([\w./-]+)(?=[#)"])', moved, markdown)
