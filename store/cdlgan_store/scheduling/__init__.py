"""Which worker runs which job, and when."""
