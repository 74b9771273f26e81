# tests/stack/engine.py sets the paths. Port 0 is any free one.
version: 0.1
http: {addr: "127.0.0.1:0"}
storage: {filesystem: {}}
auth: {htpasswd: {realm: tests}}
