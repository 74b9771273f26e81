import socket

with socket.create_server(("localhost", 0)) as server, socket.create_connection(server.getsockname()) as client:
    client.sendall(b"reward")
    print(server.accept()[0].recv(6), socket.gethostbyname(socket.gethostname()))
