"""What a build reads from the host: code, packages, paths and secrets."""
