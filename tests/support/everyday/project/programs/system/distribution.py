import platform

print(platform.freedesktop_os_release()["PRETTY_NAME"], platform.libc_ver())
