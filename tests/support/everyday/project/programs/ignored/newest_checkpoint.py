import glob
import os

print(max(glob.glob("runs/*/model.pt"), key=os.path.getmtime))
