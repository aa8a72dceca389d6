"""`/files`: streamed upload and ranged download."""
