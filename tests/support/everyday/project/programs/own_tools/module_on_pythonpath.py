import labtools

print(labtools.SEED)
