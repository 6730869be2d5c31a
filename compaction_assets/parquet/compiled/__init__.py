"""The hot loops of transcoding: Python source that numba compiles once, into a cache folder."""
