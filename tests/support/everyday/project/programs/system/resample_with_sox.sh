#!/bin/bash
sox -R -n -r 16000 -b 16 -t wav - synth 0.1 sine 440 2>/dev/null | sox -V1 -R -t wav - -r 8000 -t raw - | cksum
