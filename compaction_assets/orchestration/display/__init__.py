"""What the UI shows: metadata, the histogram, and progress in the log."""
