#!/usr/bin/env bash
# Runs on the head node: makes the switch, and a cable to each node, given as NAME=HOLDER_PID.
set -euo pipefail
address=$1
shift

ip link set lo up
ip link add eth0 type bridge
ip address add "$address/24" dev eth0
ip link set eth0 up
for node; do
    ip link add "${node%=*}" type veth peer name eth0 netns "${node#*=}"
    ip link set "${node%=*}" master eth0 up
done
