from datetime import datetime

print(datetime.fromtimestamp(1700000000))
