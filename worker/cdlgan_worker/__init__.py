"""Claims jobs, runs them and publishes what they make."""
