"""Opening a workbook in a separate process first, to see whether it fits within a cap on memory.

calamine allocates rows times columns, and a copy of a shared string for each cell that has it. So a small file
can take gigabytes, and an allocation that fails ends the whole process.
"""

from __future__ import annotations

import subprocess
import sys

from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal

_TRIAL = """
import io, resource, sys
from python_calamine import CalamineWorkbook, SheetTypeEnum
content = io.BytesIO(sys.stdin.buffer.read())
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[1]), resource.getrlimit(resource.RLIMIT_DATA)[1]))
try:
    book = CalamineWorkbook.from_filelike(content)
    sheets = [book.get_sheet_by_name(each.name) for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
except MemoryError:
    raise
except BaseException:
    pass  # The load will meet the same fault, and name it.
"""


def refuse_if_too_large(content: bytes, source: str, *, cells: int = 0) -> None:
    """Refuse a workbook that calamine cannot open within the limit on memory.

    :param cells: how many cells it is known to have, each of which raises the limit a little
    """
    allowed = limits.WORKBOOK_MEMORY + 2 * len(content) + 100 * cells
    trial = subprocess.run([sys.executable, "-P", "-c", _TRIAL, str(allowed)], input=content, capture_output=True)
    if trial.returncode:
        raise Refusal(
            f"{source} is damaged, or takes more than the limit of {limits.WORKBOOK_MEMORY // limits.MIB} MiB to open; "
            "clear stray cells far from the data, or ask for CSV, which has no limit",
            trial.stderr.decode(errors="replace")[-300:],
        )
