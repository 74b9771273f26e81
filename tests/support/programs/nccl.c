/* Stands for NCCL, which cannot start without a GPU. It finds its plug-in and logs as these parts of NVIDIA/nccl do,
 * read at v2.7.8, v2.10.3, v2.14.3, v2.18.5, v2.21.5, v2.22.3, v2.26.2, v2.27.3 and v2.30:
 *
 *   src/debug.cc                    the three NCCL_DEBUG* variables by getenv, %h and %p, and each line's start
 *   src/init.cc                     "Using network %s", and showVersion, which left the standard output in 2.22
 *   src/transport/net_socket.cc     "NET/Socket : Using%s"
 *   src/misc/param.cc               opens ~/.nccl.conf, which beats /etc/nccl.conf and loses to a variable
 *   src/plugin/plugin_open.cc       NCCL_NET_PLUGIN as a file, else as a suffix
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { SILENT, VERSION, WARN, INFO };

static int level;
static FILE *sink;
static char host[256];

static void open_log(void) {
    const char *names[] = {"", "VERSION", "WARN", "INFO"}, *wanted = getenv("NCCL_DEBUG");
    const char *pattern = getenv("NCCL_DEBUG_FILE");
    char path[1024] = "", *end = path;
    for (int each = VERSION; wanted && each <= INFO; each++)
        if (!strcasecmp(wanted, names[each])) level = each;
    gethostname(host, sizeof host);
    host[strcspn(host, ".")] = 0;
    for (; level > VERSION && pattern && *pattern; pattern++) {
        if (*pattern != '%') *end++ = *pattern;
        else if (*++pattern == 'h') end += sprintf(end, "%s", host);
        else end += sprintf(end, "%d", getpid());
    }
    if (!(sink = fopen(path, "w"))) sink = stdout;
}

static void info(const char *start, const char *rest) {
    const char *subsystems = getenv("NCCL_DEBUG_SUBSYS");
    if (level == INFO && (!subsystems || strstr(subsystems, "INIT")))
        fprintf(sink, "%s:%d:%d [0] NCCL INFO %s%s\n", host, getpid(), getpid(), start, rest);
}

/* A plug-in has `network`, which gives its name. */
void start(int minor) {
    char version[64], suffixed[512];
    const char *named = getenv("NCCL_NET_PLUGIN");
    snprintf(suffixed, sizeof suffixed, "%s/.nccl.conf", getenv("HOME") ? getenv("HOME") : "");
    if ((sink = fopen(suffixed, "r"))) fclose(sink);
    open_log();
    sprintf(version, "NCCL version 2.%d.5+cuda12.4", minor);
    if (level && (minor < 22 || level < INFO)) fprintf(minor < 22 ? stdout : sink, "%s\n", version);
    if (minor >= 22 || sink != stdout) info(version, "");

    void *plugin = dlopen(named ? named : "libnccl-net.so", RTLD_NOW);
    snprintf(suffixed, sizeof suffixed, "libnccl-net-%s.so", named ? named : "");
    if (!plugin) plugin = dlopen(suffixed, RTLD_NOW);
    if (!plugin) info("NET/Socket : Using", " [0]eth0:10.0.0.1<0> [1]hsn0:10.1.0.1<0>");
    info("Using network ", plugin ? ((const char *(*)(void))dlsym(plugin, "network"))() : "Socket");
    if (level >= WARN) fprintf(sink, "\n%s:%d:%d [0] init.cc:1 NCCL WARN a link is slow\n", host, getpid(), getpid());
    fflush(NULL);
}
