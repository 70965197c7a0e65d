"""A file's parts: finding them, choosing those that a feed reads, and reading them as one source."""

from __future__ import annotations

import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from gzip import BadGzipFile
from typing import TYPE_CHECKING

from bookshop_ingest.cells.batches import Batch, ReadContext, matches
from bookshop_ingest.cells.contents import Content, Part, digest_of
from bookshop_ingest.common.errors import LoadError, NoTable, Refusal, listed, room_on_disk
from bookshop_ingest.common.options import Options
from bookshop_ingest.sources.files.formats import read_member
from bookshop_ingest.sources.files.name_values import NameValues, could_fill
from bookshop_ingest.sources.files.patterns import Pattern, folder_values
from bookshop_ingest.sources.files.unpacking import Kind, Member

if TYPE_CHECKING:
    from bookshop_ingest.sources.files.workbook import Workbook


@dataclass(frozen=True)
class _Candidate:
    """A part that may be read.

    :param name: its member and sheet
    :param carries_on: given the width of the chosen part, whether this one looks like more of its rows
    """

    name: str
    read: Callable[[ReadContext], Iterator[Batch]]
    digest: Callable[[], str]
    values: NameValues
    carries_on: Callable[[int], bool] = lambda width: False


class FileParts:
    """The parts of one file that a feed reads.

    :param values: those that the file's own name supplies
    :param context: names the table's columns, by which a part is seen to fit
    """

    def __init__(self, file: Member, values: NameValues, context: ReadContext, options: Options) -> None:
        self.source, self.notes = file.source, list[str]()
        self._stored, self._values, self._context, self._options = file, values, context, options
        # A workbook is held in memory whole, so only one of a zip's is kept open.
        self._workbook: Callable[[Member], Workbook] = lru_cache(maxsize=1)(_open_workbook)
        with reader_errors(self.source):
            self._file = file.unwrapped
            self._chosen = self._choose()

    @property
    def names(self) -> list[str]:
        """A part that is all that was asked for is not named in messages."""
        is_alone = len(self._chosen) == 1 and not self._options.selector
        return [""] if is_alone else [part.name for part in self._chosen]

    def content(self) -> Content:
        with reader_errors(self.source):
            parts = list(map(self._digested, self._chosen))
        return Content(parts, self._stored.digest())

    def read(self, context: ReadContext, first_part: int = 0) -> Iterator[Batch]:
        for note in self.notes:
            context.note(note)
        with reader_errors(self.source):
            for position, part in enumerate(self._chosen, first_part):
                for batch in part.read(context):
                    yield part.values.fill(batch, context, self._options.date_order).in_part(position)
        if self._file.layers or self._file.kind is not Kind.OTHER:
            context.ends_with_line_end = None  # An archive's checksum has shown that it is whole.

    def _digested(self, part: _Candidate) -> Part:
        bare, values = part.digest(), part.values.identity(self._context)
        return Part(part.name, digest_of([bare, *values]) if values else bare, bare, part.values.label(self._context))

    def has_other_sheets(self) -> bool:
        """Whether more of its sheets fit the table than one."""
        with reader_errors(self.source):
            sheets = [each for member in self._members(self._file) for each in self._candidates(member, None)]
            return len(self._fitting(sheets)) > 1 or len(self._chosen) > 1

    def _choose(self) -> list[_Candidate]:
        """All that `member=` and `sheet=` match. What neither option speaks for must be the only one that fits."""
        members = self._members(self._file)
        if self._options.member is not None and self._file.kind is Kind.ZIP:
            pattern = Pattern(self._options.member, "member")
            matching = [member for member in members if pattern.matched_in(member.path[-1])]
            if not matching:
                raise Refusal(
                    f"{self.source} holds no file that matches member={pattern.text!r}; correct the pattern",
                    f"It holds: {listed(member.path[-1] for member in members)}",
                )
            return [part for member in matching for part in self._parts_in(member.unwrapped, pattern)]
        if not members:
            raise Refusal(f"{self.source} is an empty zip; ask for the file again")
        if len(members) == 1:
            return self._parts_in(members[0].unwrapped, None)

        unpacked = {", ".join(member.path): member.unwrapped for member in members}
        by_name = [
            _Candidate(
                name, partial(self._read_first_part, member), str, NameValues(), partial(self._has_rows_of, member)
            )
            for name, member in unpacked.items()
        ]
        return self._parts_in(unpacked[self._only_fit(by_name, "files", "member").name], None)

    def _members(self, member: Member) -> list[Member]:
        """The files in a zip, and in any zip within it. Anything else is its own only member."""
        if member.kind is not Kind.ZIP:
            return [member]
        inner = member.zipped()
        # Telling a zip from a workbook takes unpacking it, so among many files the name must suggest one.
        return [
            leaf
            for each in inner
            for leaf in (
                self._members(each.unwrapped) if len(inner) == 1 or each.path[-1].lower().endswith(".zip") else [each]
            )
        ]

    def _parts_in(self, member: Member, member_pattern: Pattern | None) -> list[_Candidate]:
        member.refuse_if_unsigned()
        sheet = None if self._options.sheet is None else Pattern(self._options.sheet, "sheet")
        candidates = self._candidates(member, sheet)
        if not sheet:
            candidates = [self._only_fit(candidates, "sheets", "sheet")]
        values = self._values
        if member.path:
            values = values.with_more(folders=folder_values(member.path[-1]))
        if member_pattern:
            values = values.with_more(self._matched(member_pattern, str(member_pattern.matched_in(member.path[-1]))))
        return [replace(each, values=values.with_more(each.values.declared)) for each in candidates]

    def _candidates(self, member: Member, sheet: Pattern | None) -> list[_Candidate]:
        if member.kind is not Kind.WORKBOOK or self._options.reader:
            read = partial(read_member, member, options=self._options)
            return [_Candidate(", ".join(member.path), read, member.digest, NameValues())]

        def candidate(name: str) -> _Candidate:
            return _Candidate(
                name=", ".join([*member.path, f"sheet {name}"]),
                read=lambda context: self._workbook(member).read(name, context, self._options),
                digest=lambda: self._workbook(member).digest(name),
                values=NameValues(self._matched(sheet, name) if sheet else {}),
                carries_on=lambda width: self._workbook(member).sheet(name).starts_with_data(width),
            )

        return list(map(candidate, self._workbook(member).sheet_names(sheet)))

    def _read_first_part(self, member: Member, context: ReadContext) -> Iterator[Batch]:
        candidates = self._candidates(member, None)
        return (self._fitting(candidates) or candidates)[0].read(context)

    def _has_rows_of(self, member: Member, width: int) -> bool:
        """Whether a file with no header is a table of this width, with numbers in it."""
        options = replace(
            self._options, header=[f"column {number}" for number in range(width)], totals=False, control_row=None
        )
        with suppress(Refusal):
            if member.kind is Kind.OTHER and width > 1:
                first = next(read_member(member, ReadContext(), options=options))
                has_numbers = any(matches(cells.text, r"[\d.,]+").all() for cells in first.columns.values())
                return bool(len(first.rows)) and has_numbers and not first.broken
        return False

    def _matched(self, pattern: Pattern, name: str) -> Mapping[str, str]:
        return pattern.values(name, partial(could_fill, self._context))

    def _only_fit(self, candidates: Sequence[_Candidate], plural: str, option: str) -> _Candidate:
        if len(candidates) == 1:
            return candidates[0]
        fitting = self._fitting(candidates)
        if len(fitting) > 1:
            raise Refusal(
                f"{self.source} has {len(fitting)} {plural} that fit; "
                f'choose one with {option}=, or all with {option}="*"',
                f"They are {listed(each.name for each in fitting)}",
            )
        if not fitting:
            raise NoTable(
                f"{self.source}: none of its {len(candidates)} {plural} names a column of the table; "
                f"choose one with {option}= to see why",
                f"They are {listed(each.name for each in candidates)}",
            )
        others = [each for each in candidates if each is not fitting[0]]
        width = len(next(fitting[0].read(self._trial_context())).columns)
        if sequel := next((each for each in others if each.carries_on(width)), None):
            raise Refusal(
                f"{self.source}: {sequel.name} seems to carry on {fitting[0].name} without a header; "
                f'have the header repeated there and pass {option}="*", or choose one with {option}='
            )
        self.notes.append(f"Passed over, as they do not fit the table: {listed(each.name for each in others)}")
        return fitting[0]

    def _fitting(self, candidates: Sequence[_Candidate]) -> list[_Candidate]:
        """A part that lacks a column or two still holds data, which must not be passed over in silence."""
        scores = list(map(self._score, candidates))
        enough = min(max(scores) // 2 + 1, max((max(scores) + 1) // 2, 2))  # Half will do, if that is two or more.
        return [each for each, score in zip(candidates, scores, strict=True) if score >= enough]

    def _score(self, candidate: _Candidate) -> int:
        """How many of the table's columns a part names."""
        try:
            first = next(candidate.read(self._trial_context()), None)
        except NoTable:
            return 0
        return self._context.score(first.columns if first else ())

    def _trial_context(self) -> ReadContext:
        return replace(self._context, type_for=lambda name: None, is_trial=True, notes=[])


def _open_workbook(member: Member) -> Workbook:
    from bookshop_ingest.sources.files.workbook import Workbook  # A CSV's load should not pay for the import.

    return Workbook(member)


@contextmanager
def reader_errors(source: str) -> Iterator[None]:
    """Whatever a file does to a reader is that file's own refusal, so that it holds up no other."""
    try:
        with room_on_disk(source):
            yield
    except LoadError:
        raise
    except (EOFError, zlib.error, BadGzipFile, zipfile.BadZipFile, lzma.LZMAError) as error:
        raise Refusal(f"{source} is damaged or cut short; ask for the file again", str(error)) from None
    except BaseException as error:
        # A panic in a library that is written in Rust is no Exception, and its class cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise Refusal(
            f"{source} cannot be read ({type(error).__name__}), and may be damaged; ask for the file again",
            str(error)[:1_000],
        ) from error
