import os
import time

os.environ["TZ"] = "America/Sao_Paulo"
time.tzset()
print(time.ctime(1700000000), time.tzname)
