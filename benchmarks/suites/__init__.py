"""The commands other than `compare` and `concurrency`, each with the files named after it."""
