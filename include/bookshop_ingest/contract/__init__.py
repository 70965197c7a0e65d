"""What a table asks of its rows: names, types and checks. Nothing here talks to PostgreSQL."""
