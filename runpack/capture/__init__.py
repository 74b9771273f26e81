"""What a build reads from the host: code, paths and secrets."""
