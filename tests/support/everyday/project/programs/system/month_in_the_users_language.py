import locale
import time

locale.setlocale(locale.LC_ALL, "")
print(time.strftime("%A %B", time.gmtime(1710000000)))
