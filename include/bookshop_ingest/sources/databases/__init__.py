"""Reading a table or a query from another database, in one statement."""
