"""The kinds of PostgreSQL's types, by their names in its catalogue."""

TEXT_TYPES = ("text", "varchar", "bpchar", "citext")
INTEGER_TYPES = ("int2", "int4", "int8")
NUMBER_TYPES = (*INTEGER_TYPES, "float4", "float8", "numeric", "money")
TIME_TYPES = ("timestamptz", "timestamp", "date")
