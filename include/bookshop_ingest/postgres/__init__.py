"""All that speaks SQL: the catalogue, table files, COPY, merging and the ledger."""
