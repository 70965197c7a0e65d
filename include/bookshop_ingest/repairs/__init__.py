"""What a person does to a table after its loads: undo, accept and erase."""
