import os

for folder, _, names in sorted(os.walk("results")):
    print(folder, [(name, os.path.getsize(f"{folder}/{name}")) for name in sorted(names)])
