import ctypes

print(ctypes.CDLL("libfastloss.so").answer())
