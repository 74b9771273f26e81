import matplotlib

print(matplotlib.rcParams["lines.linewidth"])
