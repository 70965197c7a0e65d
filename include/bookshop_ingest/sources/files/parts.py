"""Finding the parts of a file that a feed reads, and reading them as one source.

A part is one table of data: a sheet, a member of a zip, or a whole plain file.
"""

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

    :param name: the names of its zip member and its sheet, as messages show them
    :param is_continuation: given the chosen part's width, tells whether this one looks like more of its rows
    """

    name: str
    read: Callable[[ReadContext], Iterator[Batch]]
    digest: Callable[[], str]
    values: NameValues
    is_continuation: Callable[[int], bool] = lambda width: False


class FileParts:
    """The parts of one file that a feed reads.

    :param values: the values that the file's own name supplies
    :param context: names the table's columns, which decide whether a part fits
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
        """Each part's name for messages. It is empty for a lone part that no `sheet=` or `member=` selected."""
        is_alone = len(self._chosen) == 1 and not self._options.selector
        return [""] if is_alone else [part.name for part in self._chosen]

    def content(self) -> Content:
        with reader_errors(self.source):
            parts = list(map(self._as_part, self._chosen))
        return Content(parts, self._stored.digest())

    def read(self, context: ReadContext, first_part: int = 0) -> Iterator[Batch]:
        for note in self.notes:
            context.note(note)
        endings = []
        with reader_errors(self.source):
            for position, part in enumerate(self._chosen, first_part):
                for batch in part.read(context):
                    yield part.values.fill(batch, context, self._options.date_order).in_part(position)
                endings.append(context.ends_with_total)
        if self._options.totals and False in endings:  # Each part must have the total that is declared.
            context.ends_with_total = False
        if self._file.layers or self._file.kind is not Kind.OTHER:
            context.ends_with_line_end = None  # An archive's checksum has shown that it is whole.

    def _as_part(self, part: _Candidate) -> Part:
        content_digest, values = part.digest(), part.values.identity(self._context)
        return Part(
            part.name,
            digest_of([content_digest, *values]) if values else content_digest,
            content_digest,
            part.values.label(self._context),
        )

    def _choose(self) -> list[_Candidate]:
        """Choose all the parts that `member=` and `sheet=` match or, without the option, the only one that fits."""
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
        # These candidates serve only to pick a member, so they need no digest and no values.
        by_name = [
            _Candidate(
                name,
                partial(self._read_first_part, member),
                lambda: "",
                NameValues(),
                partial(self._is_headerless_table, member),
            )
            for name, member in unpacked.items()
        ]
        return self._parts_in(unpacked[self._only_fit(by_name, "files", "member").name], None)

    def _members(self, member: Member) -> list[Member]:
        """List the files in a zip, and in any zip within it. A file that is no zip is its own only member."""
        if member.kind is not Kind.ZIP:
            return [member]
        inner = member.zipped()
        members = []
        for each in inner:
            # A member must be unpacked to see whether it is a zip. Among several, only those named so are looked into.
            may_be_zip = len(inner) == 1 or each.path[-1].lower().endswith(".zip")
            members += self._members(each.unwrapped) if may_be_zip else [each]
        return members

    def _parts_in(self, member: Member, member_pattern: Pattern | None) -> list[_Candidate]:
        """Choose the parts of one member, each with the values that its names supply."""
        member.refuse_if_unsigned()
        sheet = None if self._options.sheet is None else Pattern(self._options.sheet, "sheet")
        candidates = self._candidates(member, sheet)
        if not sheet:
            candidates = [self._only_fit(candidates, "sheets", "sheet")]
        values = self._values
        if member.path:
            values = values.with_more(folders=folder_values(member.path[-1]))
        if member_pattern:
            values = values.with_more(self._values_in(member_pattern, str(member_pattern.matched_in(member.path[-1]))))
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
                values=NameValues(self._values_in(sheet, name) if sheet else {}),
                is_continuation=lambda width: self._workbook(member).sheet(name).starts_with_data(width),
            )

        return list(map(candidate, self._workbook(member).sheet_names(sheet)))

    def _read_first_part(self, member: Member, context: ReadContext) -> Iterator[Batch]:
        candidates = self._candidates(member, None)
        return (self._fitting(candidates) or candidates)[0].read(context)

    def _is_headerless_table(self, member: Member, width: int) -> bool:
        """Whether a member reads as rows of this width with no header, and has a column of numbers."""
        options = replace(
            self._options, header=[f"column {number}" for number in range(width)], totals=False, control_row=None
        )
        with suppress(Refusal):
            if member.kind is Kind.OTHER and width > 1:
                first = next(read_member(member, ReadContext(), options=options))
                has_numbers = any(matches(cells.text, r"[\d.,]+").all() for cells in first.columns.values())
                return bool(len(first.rows)) and has_numbers and not first.broken
        return False

    def _values_in(self, pattern: Pattern, name: str) -> Mapping[str, str]:
        return pattern.values(name, partial(could_fill, self._context))

    def _only_fit(self, candidates: Sequence[_Candidate], plural: str, option: str) -> _Candidate:
        """Return the one candidate that fits the table, or refuse the file."""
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
        if continuation := next((each for each in others if each.is_continuation(width)), None):
            raise Refusal(
                f"{self.source}: {continuation.name} seems to carry on {fitting[0].name} without a header; "
                f'have the header repeated there and pass {option}="*", or choose one with {option}='
            )
        self.notes.append(f"Passed over, as they do not fit the table: {listed(each.name for each in others)}")
        return fitting[0]

    def _fitting(self, candidates: Sequence[_Candidate]) -> list[_Candidate]:
        """The candidates that name about half as many columns as the best one, or more.

        The bar is low because a part that lacks a column or two still holds data, which must not be skipped in silence.
        """
        scores = list(map(self._score, candidates))
        # A part needs more than half of the best score. Exactly half will do if that is two columns or more.
        enough = min(max(scores) // 2 + 1, max((max(scores) + 1) // 2, 2))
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
    # This is imported here, so that loading a CSV does not wait for the workbook libraries.
    from bookshop_ingest.sources.files.workbook import Workbook

    return Workbook(member)


@contextmanager
def reader_errors(source: str) -> Iterator[None]:
    """Turn any error from reading a file into a refusal of that file, so that the other files still load."""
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
