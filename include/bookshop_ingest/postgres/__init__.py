"""The SQL on users' tables: reading the catalogue, COPY, merging, and taking a load back."""
