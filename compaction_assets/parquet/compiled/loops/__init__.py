"""What numba compiles. Only the process that compiles imports these modules.

A loop allocates nothing and checks every index, so bad bytes can only make it raise. All numbers
are signed and 64 bits wide, since numba makes a float of a signed and an unsigned one.
"""
