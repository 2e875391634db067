"""What a process runs on: its device, threads, seeds, cache and reports of progress."""
