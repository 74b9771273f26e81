import hashlib
import subprocess

raw = "--force-raw-format --endian=little --sign=signed --channels=1 --bps=16 --sample-rate=8000".split()
clip = subprocess.check_output(["flac", "--totally-silent", *raw, "-c", "-"], input=bytes(range(256)) * 8)
print(len(clip), hashlib.sha256(clip).hexdigest())
