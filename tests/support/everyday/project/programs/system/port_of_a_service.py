import socket

print(socket.getservbyname("postgresql"), socket.getprotobyname("tcp"))
