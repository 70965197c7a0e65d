"""Carrying out a plan: a feed's run, each load in it, and what people do about a load afterwards."""
