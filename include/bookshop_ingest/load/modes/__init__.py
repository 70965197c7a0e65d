"""How staged rows meet their table: appended, merged, in place of their periods, or in place of all its rows."""
