import os
import resource

print(len(os.sched_getaffinity(0)), oct(os.umask(0)), resource.getrlimit(resource.RLIMIT_NOFILE))
