"""Reading any dialect of CSV as the usual one.

A dialect's separator, quote and escape are translated before the text is parsed. Characters that must then not be
taken for those hide behind stand-ins, and are put back in the cells.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Batch, Cells, text_bytes
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal, row_too_long
from bookshop_ingest.common.options import Options

_UNIT_SEPARATOR = "\x1f"
# Unicode reserves these for use within a program.
_STAND_INS = [chr(code) for code in range(0xFDD0, 0xFDE0)]


class Dialect:
    """What `separator=`, `quote=` and `escape=` declare."""

    def __init__(self, options: Options, source: str) -> None:
        self._source = source
        self.separator = options.separator
        self._steps: list[tuple[str, str]] = []
        self._hidden: dict[str, str] = {}
        quote, escape = options.quote or '"', options.escape
        if escape and escape != quote:
            # Before any other character an escape is plain text, so that `\N` and `C:\books` lose nothing.
            for escaped in dict.fromkeys([escape, quote, *([self.separator] if self.separator else ",;\t|")]):
                self._hide(escape + escaped, escaped)
            for line_end in ("\r\n", "\n", "\r"):
                self._hide(escape + line_end, line_end)
        if self.separator and not (len(self.separator) == 1 and self.separator.isascii()):
            self._swap(self.separator, _UNIT_SEPARATOR)
            self.separator = _UNIT_SEPARATOR
        if quote != '"':
            self._swap(quote, '"')

    def _hide(self, written: str, meant: str) -> None:
        stand_in = _STAND_INS[len(self._hidden)]
        self._steps.append((written, stand_in))
        self._hidden[stand_in] = meant

    def _swap(self, own: str, usual: str) -> None:
        self._hide(usual, usual)
        self._steps.append((own, usual))
        # This is put back first, before the stand-in becomes the usual character again.
        self._hidden = {usual: own, **self._hidden}

    def translated(self, blocks: Iterator[str]) -> Iterator[str]:
        """Each block still ends where a line does."""
        if not self._steps:
            yield from blocks
        unfinished = ""
        for block in blocks:
            if not block.isascii() and any(stand_in in block for stand_in in _STAND_INS):
                raise Refusal(f"{self._source} holds characters that Unicode reserves; ask for the file again")
            for written, usual in self._steps:
                # A search for one character is far quicker than one for several.
                block = block.replace(written, usual) if written[0] in block else block
            block, unfinished = unfinished + block, ""
            if block.endswith(("\n", "\r")):
                yield block
            elif len(unfinished := block) > limits.ROW_BYTES:
                raise row_too_long(self._source)
        if unfinished:
            yield unfinished

    def restored_cells(self, cells: Sequence[str]) -> list[str]:
        restored = list(cells)
        for stand_in, meant in self._hidden.items():
            restored = [cell.replace(stand_in, meant) for cell in restored]
        return restored

    def restored(self, batch: Batch) -> Batch:
        if not self._hidden:
            return batch
        columns = {}
        for name, cells in batch.columns.items():
            text, content = cells.text, text_bytes(cells.text).to_pybytes()
            for stand_in, meant in self._hidden.items():
                text = pc.replace_substring(text, stand_in, meant) if stand_in.encode()[0] in content else text
            columns[name] = Cells(text)
        broken = [replace(row, cells=self.restored_cells(row.cells)) for row in batch.broken]
        return replace(batch, columns=columns, broken=broken)
