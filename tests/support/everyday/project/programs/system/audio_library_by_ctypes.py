import ctypes.util

library = ctypes.CDLL(ctypes.util.find_library("sndfile"))
library.sf_version_string.restype = ctypes.c_char_p
print(library.sf_version_string())
