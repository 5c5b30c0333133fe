"""Writes all that is generated in the manual: the options, and the results' tables and figures."""

from pathlib import Path

from cogapp import Cog

import figures
import options

ROOT = Path(__file__).parents[1]


def pages() -> dict[Path, str]:
    """Return the text that each generated page should have."""
    cog = Cog()
    cog.options.prologue, cog.options.print_output = "from tables import *", True
    texts = {p: p.read_text("utf-8") for p in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"))}
    found = {p: cog.process_string(text, str(p)) for p, text in texts.items() if "[[[cog" in text}
    return found | {ROOT / "docs/options.md": options.page()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
    figures.write()
