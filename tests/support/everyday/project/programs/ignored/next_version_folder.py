import os

version = len(os.listdir("lightning_logs"))
os.mkdir(f"lightning_logs/version_{version}")
print(version)
