"""Which rows are an erased person's. A load and an erasure both ask here, so they never disagree."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Mask, Rows, mask, present
from bookshop_ingest.cells.column_types import TEXT_TYPES
from bookshop_ingest.cells.contents import digest_of
from bookshop_ingest.contract import personal
from bookshop_ingest.contract.personal import Field
from bookshop_ingest.contract.salted import SaltedHashes, as_key, as_value, folded, joined
from bookshop_ingest.contract.stored_values import as_checked
from bookshop_ingest.contract.table import Column, Table

# Such a number may as well be someone's age or an amount, so it counts only in the column by which it was erased.
SHORT_NUMBER = re.compile(r"^[-+]?\d{0,6}(?:[.,]\d*)?$")
_ADDRESS_AMONG_WORDS = r"@.*[\s,;<>:()\"{}]|[\s,;<>:()\"{}].*@"


@dataclass(frozen=True, kw_only=True)
class Ban:
    """What one erasure forbids.

    :param column: None for a person's erasure, which holds in every personal field
    :param personal: the fields that it blanked. With none, it deleted whole rows.
    :param key_hashes: of the rows that it deleted
    :param cell_hashes: of the cells that it blanked, each together with its row's key
    """

    salt: str
    value_hash: str
    column: str | None = None
    personal: Sequence[Field] = ()
    key: Sequence[str] = ()
    key_hashes: Collection[str] = ()
    cell_hashes: Collection[str] = ()


@dataclass(frozen=True)
class Fates:
    """Which rows are to be deleted or left out, and which of the others are to be blanked."""

    gone: Mask
    blanked: Mask


@dataclass(frozen=True, kw_only=True)
class Erased:
    """All that has been erased from one table, or from one of its children.

    :param values: all the erased values, which count in every personal field
    :param deleting: by a column's name, the values whose rows are deleted
    :param blanking: by a column's name, the values whose rows are blanked
    :param keys: by the names of a key's columns, those of the deleted rows
    :param key: the columns that cells are hashed with. For a child, they are those that refer to its parent.
    :param key_is_personal: then a row cannot be blanked, and is deleted
    :param fingerprint: changes whenever a ban or a personal field does
    """

    values: SaltedHashes
    deleting: Mapping[str, SaltedHashes] = field(default_factory=dict)
    blanking: Mapping[str, SaltedHashes] = field(default_factory=dict)
    keys: Mapping[tuple[str, ...], SaltedHashes] = field(default_factory=dict)
    cells: SaltedHashes
    personal: Sequence[Field]
    key: Sequence[str]
    key_is_personal: bool
    fingerprint: str

    @classmethod
    def of(cls, table: Table, bans: Sequence[Ban], declared: Collection[Field]) -> Erased:
        values = cells = nothing = SaltedHashes()
        deleting, blanking = dict[str, SaltedHashes](), dict[str, SaltedHashes]()
        keys: dict[tuple[str, ...], SaltedHashes] = {}
        texts = [name for name, column in table.columns.items() if column.type.name in TEXT_TYPES]
        for ban in bans:
            values, cells = values.plus(ban.salt, [ban.value_hash]), cells.plus(ban.salt, ban.cell_hashes)
            by_column = blanking if ban.personal else deleting
            # A column that is gone may have been renamed.
            for name in [] if ban.column is None else [ban.column] if ban.column in table.columns else texts:
                by_column[name] = by_column.get(name, nothing).plus(ban.salt, [ban.value_hash])
            if ban.key_hashes:
                key = tuple(ban.key)
                keys[key] = keys.get(key, nothing).plus(ban.salt, ban.key_hashes)
        fields = sorted({*declared, *(each for ban in bans for each in ban.personal)})
        return cls(
            values=values,
            deleting=deleting,
            blanking=blanking,
            keys=keys,
            cells=cells,
            personal=fields,
            key=table.key,
            key_is_personal=has_personal_key(table, fields),
            fingerprint=digest_of([*sorted(map(repr, bans)), repr(fields)]),
        )

    def of_child(self, name: str, table: Table, link: Mapping[str, str]) -> Erased:
        """The same for a child table, whose `link` gives the parent's column for each of its own."""
        own_names = {theirs: own for own, theirs in link.items()}
        fields = [replace(each, child="") for each in self.personal if each.child == name]
        return Erased(
            values=self.values,
            keys={tuple(own_names.get(each, "") for each in key): hashes for key, hashes in self.keys.items()},
            cells=self.cells,
            personal=fields,
            key=[own_names.get(each, "") for each in self.key],
            key_is_personal=has_personal_key(table, fields),
            fingerprint=self.fingerprint,
        )

    @property
    def columns(self) -> Collection[str]:
        """Those that it looks at, of which a table may have lost some."""
        keys = (name for key in (self.key, *self.keys) for name in key)
        return {*self.deleting, *self.blanking, *keys, *self.fields_by_column}

    @property
    def fields_by_column(self) -> dict[str, list[Field]]:
        own = [each for each in self.personal if not each.child]
        return {each.column: [other for other in own if other.column == each.column] for each in own}

    def fates(self, table: Table, values: Mapping[str, pa.Array], with_their_parents: Mask) -> Fates:
        """What becomes of some checked rows.

        :param with_their_parents: those whose parents are blanked
        """
        gone, is_theirs = np.zeros(len(with_their_parents), bool), with_their_parents.copy()
        for found, by_column in ((gone, self.deleting), (is_theirs, self.blanking)):
            for name in by_column.keys() & values.keys():
                found |= by_column[name].include(as_value(table.columns[name], values[name]))
        for key in (key for key in self.keys if values.keys() >= set(key)):
            gone |= self.keys[key].include(as_key([table.columns[name] for name in key], values))
        keys = self.keys_of(table, values) if self.cells else None
        for owners, texts in self._personal_texts(table, values):
            is_theirs[owners[self._is_a_value(texts)]] = True
            if keys is not None:
                is_theirs[owners[self.cells.include(joined(keys.take(owners), texts))]] = True
        if self.key_is_personal:
            gone |= is_theirs
        return Fates(gone, is_theirs & ~gone)

    def blank(self, table: Table, values: Mapping[str, pa.Array], rows: Mask) -> dict[str, pa.Array]:
        """The personal columns of some checked rows, with the chosen rows blanked."""
        keys, blanked = self.keys_of(table, values), {}
        for name in self.fields_by_column.keys() & values.keys():
            column, chosen = table.columns[name], rows & present(values[name])
            if count := int(chosen.sum()):
                texts = values[name].filter(chosen).to_pylist() if column.is_json else [""] * count
                own_keys = [None] * count if keys is None else keys.filter(chosen).to_pylist()
                new = [self.blanked_text(column, *each) for each in zip(texts, own_keys, strict=True)]
                checked = pa.array(new, pa.string()) if column.is_json else as_checked(column, new)
                blanked[name] = pc.replace_with_mask(values[name], pa.array(chosen), checked.cast(values[name].type))
        return blanked

    def blanked_text(self, column: Column, text: str | None, key: str | None) -> str | None:
        return personal.blanked(column, self.fields_by_column[column.name], text, key)

    def keys_of(self, table: Table, values: Mapping[str, pa.Array]) -> pa.Array | None:
        has_key = self.key and values.keys() >= set(self.key)
        return as_key([table.columns[name] for name in self.key], values) if has_key else None

    def cells_of(self, table: Table, values: Mapping[str, pa.Array], rows: Mask) -> Iterator[pa.Array]:
        """What is hashed for the personal cells of the chosen rows."""
        if (keys := self.keys_of(table, values)) is not None:
            for owners, texts in self._personal_texts(table, values):
                chosen = rows[owners] & mask(pc.not_equal(texts, ""))
                yield joined(keys.take(owners[chosen]), texts.filter(chosen)).drop_null()

    def stands_in(self, cells: Any) -> bool:
        """Whether an erased value stands as a word anywhere in a rejected row's cells."""
        phrases = {each.replace("\0", "") for each in personal.phrases_in(cells)}
        return bool(self._is_a_value(folded(pa.array(list(phrases), pa.string()))).any())

    def _is_a_value(self, texts: pa.Array) -> Mask:
        found = self.values.include(texts)
        if found.any():
            found[found] = [not SHORT_NUMBER.match(each) for each in texts.filter(found).to_pylist()]
        return found

    def _personal_texts(self, table: Table, values: Mapping[str, pa.Array]) -> Iterator[tuple[Rows, pa.Array]]:
        """The texts that the personal fields hold, each with the index of its row."""
        for each in (each for each in self.personal if not each.child and each.column in values):
            column, cells = table.columns[each.column], values[each.column]
            if column.is_json:
                owners, texts = _unnested([personal.texts_at(text or "null", each.path) for text in cells.to_pylist()])
            elif column.type.name != "bytea":
                owners, texts = np.arange(len(cells)), as_value(column, cells)
            else:
                continue
            yield owners, texts
            # A name within a longer one may be someone else's, but an address cannot be.
            if (has_address := mask(pc.match_substring_regex(texts, _ADDRESS_AMONG_WORDS))).any():
                within, addresses = _unnested(list(map(personal.addresses_in, texts.filter(has_address).to_pylist())))
                yield owners[has_address][within], addresses


def has_personal_key(table: Table, fields: Collection[Field]) -> bool:
    return any(not each.child and each.column in table.key for each in fields)


def _unnested(lists: Sequence[Sequence[str]]) -> tuple[Rows, pa.Array]:
    owners = np.repeat(np.arange(len(lists)), [len(each) for each in lists])
    return owners, folded(pa.array([text for each in lists for text in each], pa.string()))
