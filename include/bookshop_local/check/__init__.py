"""`bookshop check`, which finds what a change to a project would break, with no credentials."""
