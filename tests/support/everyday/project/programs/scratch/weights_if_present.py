import os

print("fine-tuning" if os.path.exists("/srv/scratch/pre.pt") else "starting from scratch")
