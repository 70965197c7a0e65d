"""A team's own example data, in `include/example_data`, which the stand-ins serve beside the sample's.

`api/customers.json` is the whole reply of the endpoint `customers`. `bucket/` holds files as the bucket would, and
`{today}` in a name there is the day on which the stand-ins start, in UTC.
"""

from __future__ import annotations

from datetime import UTC, datetime
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "example_data"


def reply_for(endpoint: str) -> bytes | None:
    """An endpoint's example reply, if it has one. The file is read at each request, so an edit shows at once."""
    files = {path.relative_to(FOLDER / "api").as_posix(): path for path in (FOLDER / "api").rglob("*.json")}
    return path.read_bytes() if (path := files.get(f"{endpoint}.json")) else None


def bucket_files() -> dict[str, bytes]:
    today = datetime.now(UTC).date().isoformat()
    paths = (path for path in sorted((FOLDER / "bucket").rglob("*")) if path.is_file())
    return {
        path.relative_to(FOLDER / "bucket").as_posix().replace("{today}", today): path.read_bytes() for path in paths
    }
