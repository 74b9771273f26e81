import subprocess

print("trained")
print(subprocess.run(["java", "-version"], check=True, capture_output=True, text=True).stderr)
print(subprocess.check_output(["java", "Scorer.java", "a", "b", "a"], text=True))
