import hashlib

from bookshop_ingest.sources.files.stores import StoredFile


class Store:
    """A bucket in memory, in which each file remembers its delivery."""

    def __init__(self):
        self.stored, self.deliveries = {}, {}

    def put(self, key, content, modified, delivery):
        etag = hashlib.md5(content).hexdigest()
        self.stored[key] = StoredFile(self.url(key), etag, modified, len(content), lambda: iter([content]))
        self.deliveries[key] = delivery

    def remove(self, key):
        del self.stored[key]
        return self.deliveries.pop(key)

    def url(self, key):
        return f"s3://bucket/{key}"

    def key(self, name):
        return name.removeprefix("s3://bucket/")

    def files(self, prefix):
        return {key: file for key, file in self.stored.items() if key.startswith(prefix)}
