"""Files: a row for each in the store, and its bytes in a folder or a bucket."""
