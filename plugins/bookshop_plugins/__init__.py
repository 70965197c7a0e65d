"""The parts of Bookshop's plugins. `plugins/bookshop_plugin.py` registers them."""
