"""The run of a feed and of each load in it: how rows meet the table, and what is done already."""
