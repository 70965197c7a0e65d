"""Reading any dialect of CSV as the usual one.

A dialect's separator, quote and escape are translated before the text is parsed. A character that is plain text, but
that the parser would take for syntax, is replaced by a stand-in and restored in the parsed cells.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Batch, Cells, text_bytes
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal, row_too_long
from bookshop_ingest.common.options import Options

USUAL_SEPARATORS = ",;\t|"
_UNIT_SEPARATOR = "\x1f"
# Unicode reserves these code points for use within a program, so no file should hold them.
_STAND_INS = [chr(code) for code in range(0xFDD0, 0xFDE0)]


class Dialect:
    """Translates text from the dialect that `separator=`, `quote=` and `escape=` declare, and restores its cells."""

    def __init__(self, options: Options, source: str) -> None:
        self._source = source
        self.separator = options.separator
        self._replacements: list[tuple[str, str]] = []
        self._restorations: dict[str, str] = {}
        quote, escape = options.quote or '"', options.escape
        if escape and escape != quote:
            # Before any other character an escape is plain text, so that `\N` and `C:\books` lose nothing.
            for escaped in dict.fromkeys([escape, quote, *([self.separator] if self.separator else USUAL_SEPARATORS)]):
                self._hide(escape + escaped, escaped)
            for line_end in ("\r\n", "\n", "\r"):
                self._hide(escape + line_end, line_end)
        if self.separator and not (len(self.separator) == 1 and self.separator.isascii()):
            self._swap(self.separator, _UNIT_SEPARATOR)
            self.separator = _UNIT_SEPARATOR
        if quote != '"':
            self._swap(quote, '"')

    def _hide(self, written: str, meant: str) -> None:
        """Keep the text `written` from the parser, and have it come back in the cells as `meant`."""
        stand_in = _STAND_INS[len(self._restorations)]
        self._replacements.append((written, stand_in))
        self._restorations[stand_in] = meant

    def _swap(self, declared: str, usual: str) -> None:
        """Show the parser the `usual` character wherever the file has the `declared` separator or quote."""
        self._hide(usual, usual)
        self._replacements.append((declared, usual))
        # Order matters: the declared text must be restored before the stand-in turns back into the usual character.
        self._restorations = {usual: declared, **self._restorations}

    def translated(self, blocks: Iterator[str]) -> Iterator[str]:
        """The blocks in the usual dialect. One that ends in an escaped line end is joined to the next."""
        if not self._replacements:
            yield from blocks
            return
        unfinished = ""
        for block in blocks:
            if not block.isascii() and any(stand_in in block for stand_in in _STAND_INS):
                raise Refusal(f"{self._source} holds characters that Unicode reserves; ask for the file again")
            for written, usual in self._replacements:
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
        for stand_in, meant in self._restorations.items():
            restored = [cell.replace(stand_in, meant) for cell in restored]
        return restored

    def restored(self, batch: Batch) -> Batch:
        if not self._restorations:
            return batch
        columns = {}
        for name, cells in batch.columns.items():
            text, content = cells.text, text_bytes(cells.text).to_pybytes()
            for stand_in, meant in self._restorations.items():
                text = pc.replace_substring(text, stand_in, meant) if stand_in.encode()[0] in content else text
            columns[name] = Cells(text)
        broken = [replace(row, cells=self.restored_cells(row.cells)) for row in batch.broken]
        return replace(batch, columns=columns, broken=broken)
