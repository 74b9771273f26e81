import getpass
import os
import pwd
import socket

print(getpass.getuser(), pwd.getpwuid(os.getuid()).pw_name, os.environ["USER"], socket.gethostname())
