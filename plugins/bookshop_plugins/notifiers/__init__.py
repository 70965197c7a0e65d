"""Alerts: how a run or a task ended, as one Slack message."""

from bookshop_plugins.notifiers.slack import BookshopSlackNotifier

__all__ = ["BookshopSlackNotifier"]
