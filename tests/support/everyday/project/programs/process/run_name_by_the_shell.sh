#!/bin/bash
echo "$(whoami)-$(id -gn)@$(hostname) $HOME" ~researcher
