import subprocess
import tempfile

frames = b"".join(bytes([20 * shade]) * 384 for shade in range(8))
with tempfile.NamedTemporaryFile(suffix=".webm") as video:
    size = ["--width=16", "--height=16"]
    subprocess.run(["vpxenc", "--quiet", "--passes=1", *size, "-o", video.name, "-"], input=frames, check=True)
    print(subprocess.check_output(["vpxdec", "--i420", "--md5", video.name], text=True))
