import subprocess

print(subprocess.check_output(["phonemize", "cat"], text=True))
