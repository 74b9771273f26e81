# As with a shared store and no `node_cache`: each task mounts the layers through FUSE.
node_cache_gb: 0
