import mmap

with open("/srv/scratch/tokens.bin", "rb") as file:
    print(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[3:9])
