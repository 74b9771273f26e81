import subprocess

print(subprocess.check_output(["fc-match", "--format=%{file}", "DejaVu Serif:bold"], text=True))
