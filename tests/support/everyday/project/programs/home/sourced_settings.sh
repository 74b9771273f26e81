#!/bin/bash
# shellcheck disable=SC1090
source ~/.lab_settings
echo "queue ${LAB_QUEUE:-none}"
