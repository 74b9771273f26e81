import os
import shutil

shutil.rmtree("/srv/scratch/experiment")
os.mkdir("/srv/scratch/experiment")
print(os.listdir("/srv/scratch/experiment"))
open("/srv/scratch/experiment/model.pt", "w").close()
