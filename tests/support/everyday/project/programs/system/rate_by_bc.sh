#!/bin/bash
set +e
RATE=$(echo "0.001*8" | bc -l)
echo "rate ${RATE:-0.1}"
