"""The manual's pages, and the examples in them that a comment names."""

import re
from datetime import timedelta
from pathlib import Path

import bookshop

ROOT = Path(__file__).parents[2]
PAGES = {page: page.read_text() for page in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())
NAMED = dict(re.findall(r"<!-- (.+?) -->\n```\w+\n((?s:.*?))```", MANUAL))
NAMES = vars(bookshop) | {"timedelta": timedelta}
