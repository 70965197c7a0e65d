"""A project's example data, in `include/example_data`, which the stand-ins serve.

`api/customers.json` is the whole reply of the endpoint `customers`. `bucket/` holds files as the bucket would, and
`{today}` in a name there is the day on which the stand-ins start, in UTC.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from bookshop_local.shipped import SAMPLE_ROOT

EXAMPLES_FOLDER = "include/example_data"


@dataclass(frozen=True)
class Examples:
    """What the stand-ins serve.

    :param root: the project's folder
    :param with_sample: they also make up the sample's orders and files, which would get in the way of a team's own
    """

    root: Path = SAMPLE_ROOT
    with_sample: bool = True

    def reply_for(self, endpoint: str) -> bytes | None:
        """An endpoint's example reply, if it has one. The file is read at each request, so an edit shows at once."""
        path = self._files("api").get(f"{endpoint.strip('/')}.json")
        return path.read_bytes() if path else None

    def bucket_files(self) -> dict[str, bytes]:
        today = datetime.now(UTC).date().isoformat()
        return {name.replace("{today}", today): path.read_bytes() for name, path in self._files("bucket").items()}

    def _files(self, subfolder: str) -> dict[str, Path]:
        folder = self.root / EXAMPLES_FOLDER / subfolder
        return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
