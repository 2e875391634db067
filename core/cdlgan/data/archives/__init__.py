"""Where a source's files lie: in folders, zips and tars."""
