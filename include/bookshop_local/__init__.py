"""The `bookshop` command, the local stack that it runs, and stand-ins for outside services."""
