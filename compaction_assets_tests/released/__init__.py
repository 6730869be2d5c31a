"""What users of the first release rely on: its names, and the data that it stored.

The expected values and the fixtures come from running that release; see `record`. If a test here
fails, mend the code. Never record them again from the code under test.
"""
