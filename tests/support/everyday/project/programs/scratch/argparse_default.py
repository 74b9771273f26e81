import argparse
import os

parser = argparse.ArgumentParser()
parser.add_argument("--data", default="/srv/scratch/images")
print(sorted(os.listdir(parser.parse_args().data)))
