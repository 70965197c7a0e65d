"""Makes Airflow find Bookshop's plugins. In another project, copy this file to `plugins/`."""

from bookshop_plugins.manifest import BookshopAuditPlugin, BookshopPlugin

__all__ = ["BookshopAuditPlugin", "BookshopPlugin"]
