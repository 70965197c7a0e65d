"""What every layer needs: errors, limits, options, the receipt, and plumbing for threads and secrets."""
