"""Which delivery each listed file holds: one that its name held before, one that was moved there, or a new one.

Names and ETags settle most files. For the rest the caller is asked two questions in turn, `names_to_read` and
`names_to_look_for`, and puts the answers into the listing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from bookshop_ingest.common.file_names import file_name
from bookshop_ingest.common.options import Options
from bookshop_ingest.planning.facts import Delivery, DeliveryLog, LastSeenAtPath, ListedFile, Listing
from bookshop_ingest.planning.names import are_siblings, earlier_stems, folder_of, folder_series, numbers_in, stem


@dataclass(frozen=True)
class Match:
    """A listed file together with the delivery that it holds. A new delivery has no id yet.

    :param last_seen: what the ledger must learn about the name, if the delivery is a known one
    :param is_half_moved: the folder has only some parts of a known snapshot, and another of its name has the rest
    """

    listed_file: ListedFile
    delivery: Delivery
    last_seen: LastSeenAtPath | None = None
    is_half_moved: bool = False


class Matcher:
    """Matches each listed file to a delivery in the log, or to a new one."""

    def __init__(self, listing: Listing, delivery_log: DeliveryLog, options: Options) -> None:
        selector = options.selector
        self._listing, self._delivery_log, self._selector = listing, delivery_log, selector
        self._may_names_return = listing.replaces_rows and options.on_repeat != "skip"
        self._same_content: dict[str, list[Delivery]] = {}
        self._listed_files = {listed_file.name: listed_file for listed_file in listing.listed_files}
        self._known_paths: dict[str, dict[str, LastSeenAtPath]] = defaultdict(dict)
        for last_seen in delivery_log.known_paths:
            self._known_paths[last_seen.name][last_seen.selector] = last_seen
        self._unsettled = [
            listed_file
            for listed_file in listing.listed_files
            if not (listed_file.unready or self._is_unchanged(listed_file))
        ]

    @cached_property
    def _departed(self) -> dict[str, list[Delivery]]:
        """By their stems, the deliveries that may have left the name under which they came."""
        by_stem = defaultdict(list)
        for delivery in self._delivery_log.deliveries.values():
            if delivery.selector in (None, self._selector) and not self._is_listed_at_home(delivery):
                by_stem[stem(delivery.name)].append(delivery)
        return by_stem

    def names_to_read(self) -> list[str]:
        """The files that must be fetched, as only their content can tell whether they are a known delivery."""
        return [
            listed_file.name
            for listed_file in self._unsettled
            if listed_file.name in self._known_paths
            or any(self._departed_namesakes(listed_file))
            or self._folders_of_its_name(listed_file)
        ]

    def names_to_look_for(self, *, with_last_loaded: bool = False) -> dict[str, str]:
        """The files to look for in the store, with their ETags, to tell whether they were moved or only copied.

        :param with_last_loaded: that of the delivery which loaded last too, as a snapshot's reload asks after it
        """
        deliveries = [delivery for listed_file in self._unsettled for delivery in self._with_same_content(listed_file)]
        if with_last_loaded:
            loaded = [each for each in self._delivery_log.deliveries.values() if each.is_in_table]
            deliveries += sorted(loaded, key=lambda each: each.load_ids[-1])[-1:]
        homes = filter(None, map(self._home_of, deliveries))
        return {last_seen.name: last_seen.etag for last_seen in homes if last_seen.name not in self._listed_files}

    def matches(self) -> list[Match]:
        return [self._match(listed_file) for listed_file in self._listing.listed_files if not listed_file.unready]

    def lost_namesake(self, listed_file: ListedFile) -> Delivery | None:
        """The last loaded delivery with this file's name, if it has vanished and this folder may be its archive."""
        namesakes = [each for each in self._departed_namesakes(listed_file) if each.is_in_table]
        last = max(namesakes, key=lambda delivery: delivery.arrived_at, default=None)
        if last and stem(last.name) == stem(listed_file.name) and folder_of(last.name) != folder_of(listed_file.name):
            return last if self._listing.would_list(last.name) else None
        return None

    def _match(self, listed_file: ListedFile) -> Match:
        own = self._last_seen_at(listed_file.name)
        is_unchanged = own and own.etag == listed_file.etag
        held = (
            self._delivery_log.deliveries[own.delivery_id] if own and is_unchanged else self._held_before(listed_file)
        )
        if held and self._may_have_returned(listed_file, held):
            delivery = None
        elif held and is_unchanged:
            return Match(listed_file, held)
        else:
            delivery = held or self._moved_to(listed_file)
        if delivery and delivery.delivery_id:
            is_copy = bool(held and own and (own.is_copy or self._was_a_copy_before(own, delivery)))
            return Match(
                listed_file,
                delivery,
                LastSeenAtPath(listed_file.name, self._selector, listed_file.etag, delivery.delivery_id, is_copy),
            )
        new = Delivery(
            name=listed_file.name,
            arrived_at=listed_file.modified,
            declared_date=listed_file.declared_date,
            selector=self._selector,
            etag=listed_file.etag,
        )
        if own:
            # A name's new content comes after its old, even if the sender has kept an old time on the file.
            arrived_at = max(listed_file.modified, self._delivery_log.deliveries[own.delivery_id].arrived_at)
            new = replace(new, arrived_at=arrived_at, follows=own.delivery_id, follows_a_copy=own.is_copy)
        return Match(listed_file, new, is_half_moved=self._is_half_moved(listed_file))

    def _may_have_returned(self, listed_file: ListedFile, held: Delivery) -> bool:
        """Whether a name such as `monday.csv` has come round again, with the content that it had before.

        Only a name with no date or number is used in turn, and only one that others have followed can have come round.
        """
        is_uploaded_again = held.name == listed_file.name and listed_file.modified > held.arrived_at
        if not (self._may_names_return and is_uploaded_again and held.is_in_table) or held.keeps_date or held.dated:
            return False
        others = self._delivery_log.deliveries.values()
        return not numbers_in(stem(held.name)) and any(
            held.arrived_at < each.arrived_at < listed_file.modified for each in others
        )

    def _was_a_copy_before(self, own: LastSeenAtPath, delivery: Delivery) -> bool:
        """Whether the name has gone back to content that it once held as a skipped copy."""
        return own.delivery_id != delivery.delivery_id and self._delivery_log.deliveries[own.delivery_id].follows_a_copy

    def _last_seen_at(self, name: str) -> LastSeenAtPath | None:
        """What the name held when a feed with this choice of sheets and members last saw it."""
        return self._known_paths.get(name, {}).get(self._selector)

    def _is_unchanged(self, listed_file: ListedFile) -> bool:
        own = self._last_seen_at(listed_file.name)
        return own is not None and own.etag == listed_file.etag

    def _home_of(self, delivery: Delivery) -> LastSeenAtPath | None:
        """The record of the name under which a delivery came, if that name still held it when last seen."""
        last_seen = self._known_paths.get(delivery.name, {}).get(delivery.selector or "")
        return last_seen if last_seen and last_seen.delivery_id == delivery.delivery_id else None

    def _is_listed_at_home(self, delivery: Delivery) -> bool:
        """Whether the delivery is still listed under the name under which it came."""
        home, listed_file = self._home_of(delivery), self._listed_files.get(delivery.name)
        return bool(
            home and listed_file and (listed_file.etag == home.etag or self._has_content_of(listed_file, delivery))
        )

    def _has_content_of(self, listed_file: ListedFile, delivery: Delivery) -> bool:
        content = self._listing.contents.get(listed_file.name)
        if content and delivery.digest:
            # A name may gain or lose its values, as by a new pattern or a move. With other values, it is other content.
            digests = (content.digest, content.bare_digest, content.packed_digest)
            return delivery.digest in digests or delivery.bare_digest == content.digest
        return delivery.etag == listed_file.etag

    def _held_before(self, listed_file: ListedFile) -> Delivery | None:
        """The delivery that the name last held, if it was only packed afresh or read with another choice of sheets."""
        own, content = self._last_seen_at(listed_file.name), self._listing.contents.get(listed_file.name)
        # A wrong file that never loaded may have been replaced by the one before it.
        before = own and self._delivery_log.deliveries[own.delivery_id]
        while before and not before.was_loaded and not self._has_content_of(listed_file, before):
            before = self._delivery_log.deliveries.get(before.follows or 0)
        if before and self._has_content_of(listed_file, before):
            return before
        part_names = [part.name for part in content.parts] if content else None
        for last_seen in () if own else self._known_paths.get(listed_file.name, {}).values():
            delivery = self._delivery_log.deliveries[last_seen.delivery_id]
            has_same_parts = delivery.selector is None or [part.name for part in delivery.parts] == part_names
            if has_same_parts and self._has_content_of(listed_file, delivery):
                return delivery
        return None

    def _departed_namesakes(self, listed_file: ListedFile) -> Iterator[Delivery]:
        """The deliveries that are gone from their own names, and could have been renamed to this one."""
        for earlier_stem in earlier_stems(listed_file.name) if self._departed else ():
            yield from (
                each for each in self._departed.get(earlier_stem, ()) if self._could_be_renamed(each, listed_file)
            )

    def _could_be_renamed(self, delivery: Delivery, listed_file: ListedFile) -> bool:
        """A move from `day=1/` to `day=2/` does not count, as such folders are a series and not an archive."""
        old, new = delivery.name, listed_file.name
        is_next_in_series = folder_series(old) == folder_series(new) and folder_of(old) != folder_of(new)
        return old != new and not is_next_in_series and stem(old) in earlier_stems(new)

    def _with_same_content(self, listed_file: ListedFile) -> list[Delivery]:
        """Those of a file's departed namesakes that have its content."""
        if listed_file.name not in self._same_content:
            content, marks = self._listing.contents.get(listed_file.name), [listed_file.etag]
            marks += [content.digest, content.bare_digest, content.packed_digest] if content else []
            alike = {each.delivery_id: each for mark in marks for each in self._departed_by_content.get(mark, ())}
            self._same_content[listed_file.name] = [
                each
                for each in alike.values()
                if self._could_be_renamed(each, listed_file) and self._has_content_of(listed_file, each)
            ]
        return self._same_content[listed_file.name]

    @cached_property
    def _departed_by_content(self) -> dict[str | None, list[Delivery]]:
        """The departed deliveries by each mark of their content, so that many moves take no longer each than one."""
        index = defaultdict(list)
        for delivery in (each for namesakes in self._departed.values() for each in namesakes):
            for mark in {delivery.digest, delivery.bare_digest, delivery.etag}:
                index[mark].append(delivery)
        return index

    @cached_property
    def _folder_series_by_file_name(self) -> dict[str, set[tuple[str, ...]]]:
        """Where files of each name have arrived, leaving out those that may only have been moved."""
        known = [each.name for each in self._delivery_log.deliveries.values()]
        new = [each.name for each in self._unsettled if not self._with_same_content(each)]
        found = defaultdict(set)
        for name in (*known, *new):
            found[file_name(name)].add(folder_series(name))
        return found

    def _moved_to(self, listed_file: ListedFile) -> Delivery | None:
        """The delivery that has been moved here, if nothing else could explain the file."""
        candidates = [
            delivery
            for delivery in self._with_same_content(listed_file)
            if not self._home_of(delivery)
            or delivery.name in self._listed_files
            or delivery.name in self._listing.vacated
            if not self._may_be_another_arrival(listed_file, delivery)
        ]
        folders = set(folder_of(listed_file.name).split("/"))
        return max(
            candidates,
            key=lambda delivery: (len(folders.intersection(delivery.name.split("/"))), delivery.arrived_at),
            default=None,
        )

    def _may_be_another_arrival(self, listed_file: ListedFile, delivery: Delivery) -> bool:
        """Whether a file that looks like a moved delivery may be the next of a series instead.

        After `mon/prices.csv` and `tue/prices.csv`, `wed/prices.csv` may be new even if it has Monday's content.
        """
        home, here = folder_series(delivery.name), folder_series(listed_file.name)
        if not are_siblings(home, here):
            return False
        namesakes = self._folder_series_by_file_name[file_name(delivery.name)]
        return any(series == here or are_siblings(series, here) for series in namesakes - {home})

    def _folders_of_its_name(self, listed_file: ListedFile) -> list[Delivery]:
        """The known snapshots whose folder's name is now listed in two places, as it is while one is being moved."""
        if not listed_file.name.endswith("/"):
            return []
        return [
            delivery
            for delivery in self._delivery_log.deliveries.values()
            if file_name(delivery.name[:-1]) == file_name(listed_file.name[:-1]) and delivery.name in self._listed_files
            if any(
                file_name(name[:-1]) == file_name(listed_file.name[:-1])
                and folder_series(name) != folder_series(delivery.name)
                for name in self._listed_files
            )
        ]

    def _is_half_moved(self, listed_file: ListedFile) -> bool:
        """Whether the folder holds some, but not all, of the parts of a snapshot that is being moved."""
        content = self._listing.contents.get(listed_file.name)
        digests = {part.digest for part in content.parts} if content else set()
        return any(
            set() < digests < {part.digest for part in each.parts} for each in self._folders_of_its_name(listed_file)
        )
