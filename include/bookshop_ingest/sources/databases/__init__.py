"""Reading another database: a table or a query in one statement, or a schema's tables at one moment."""
