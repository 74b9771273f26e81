/* JAX's Gloo advertises whatever the host's name resolves to, and has no setting for it. On Debian that is loopback. */
#include "watcher.h"

#include <dlfcn.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/utsname.h>

static const char *address_for(const char *name, void *caller) {
    KEEP_ERRNO;
    struct utsname host;
    Dl_info from;
    const char *address = getenv("RUNPACK_JAX_ADDRESS");
    bool is_own_name = address && name && !uname(&host) && !strcmp(name, host.nodename);
    return is_own_name && dladdr(caller, &from) && strstr(from.dli_fname, "/jaxlib/") ? address : name;
}

WRAP(int, getaddrinfo, (const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found)) {
    return NEXT(getaddrinfo)(address_for(name, __builtin_return_address(0)), service, hints, found);
}
