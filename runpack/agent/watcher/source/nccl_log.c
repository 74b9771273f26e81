/* Has NCCL log its start to a file, from which the agent learns which network it chose. Setting the variables would not
   do: a program or a script that then sets NCCL_DEBUG itself would lose its log to that file. */
#include "watcher.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

/* The user's level, if it is too quiet to tell and NCCL would print to the standard output. */
static const char *quiet_level(void) {
    const char *level = secure_getenv("NCCL_DEBUG");
    if (!level || !*level) return "NONE";
    if (secure_getenv("NCCL_WARN_ENABLE_DEBUG_INFO")) return NULL;
    if (!strcasecmp(level, "VERSION")) return "VERSION";
    return !strcasecmp(level, "WARN") && !secure_getenv("NCCL_DEBUG_FILE") ? "WARN" : NULL;
}

/* Allocators call this before anything is set up, so the real one is reached by another name, and not by dlsym. */
WRAP(char *, getenv, (const char *name)) {
    static char file[512];
    const char *folder = strncmp(name, "NCCL_DEBUG", 10) ? NULL : secure_getenv("RUNPACK_NCCL_LOG");
    const char *level = folder && strlen(folder) < sizeof file - 16 ? quiet_level() : NULL;
    if (level && !strcmp(name, "NCCL_DEBUG")) return "INFO";
    if (level && !strcmp(name, "NCCL_DEBUG_SUBSYS")) return "INIT";
    if (level && !strcmp(name, "NCCL_DEBUG_FILE")) {
        snprintf(file, sizeof file, "%s/%%p.%s", folder, level);
        return file;
    }
    return secure_getenv(name);
}
