import joblib
import numpy

shared = numpy.arange(300_000.0)  # large enough to be passed through a memory-mapped file
print(joblib.Parallel(2)(joblib.delayed(numpy.sum)(shared[start:]) for start in range(2)))
