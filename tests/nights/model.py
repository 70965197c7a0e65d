"""The promise in plain terms: a table holds what loading each distinct delivery once, oldest first, would give."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(eq=False)
class Delivery:
    rows: tuple
    age: tuple | None = None
    is_withdrawn: bool = False


@dataclass
class File:
    delivery: Delivery
    modified: datetime


@dataclass
class Model:
    """:param mode: merge, append or snapshot"""

    mode: str
    files: dict = field(default_factory=dict)
    last_seen: dict = field(default_factory=dict)
    standing: set = field(default_factory=set)

    @property
    def listed(self):
        return {file.delivery for file in self.files.values()}

    def run(self):
        """A delivery's age is that of its file when a run first sees it."""
        for name, file in sorted(self.files.items(), key=lambda item: (item[1].modified, item[0])):
            if file.delivery.age is None:
                file.delivery.age = file.modified, name
                if self.mode == "append" and name in self.last_seen:
                    self.last_seen[name].is_withdrawn = True
            self.last_seen[name] = file.delivery
        self.standing = {each for each in self.standing | self.listed if not each.is_withdrawn}

    def table(self, deliveries=None):
        ordered = sorted(self.standing if deliveries is None else deliveries, key=lambda delivery: delivery.age)
        if self.mode == "append":
            return sorted(row for delivery in ordered for row in delivery.rows)
        latest = ordered[-1:] if self.mode == "snapshot" else ordered
        return sorted(dict(row for delivery in latest for row in delivery.rows).items())
