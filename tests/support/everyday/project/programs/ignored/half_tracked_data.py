import glob

print(sorted(glob.glob("data/*.shard")))
