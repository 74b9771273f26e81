import os

print(os.environ.get("BATCH", 8))
