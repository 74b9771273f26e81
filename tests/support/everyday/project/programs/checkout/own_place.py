import os
import sys

print(os.getcwd(), os.environ["PWD"], __file__, sys.path[0])
