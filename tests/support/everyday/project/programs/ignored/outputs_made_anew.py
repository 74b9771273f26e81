import os
import shutil

print(os.listdir("outputs"))
shutil.rmtree("outputs")
os.mkdir("outputs")
print(os.listdir("outputs"))
