#!/bin/bash
find logs -type f -name '*.ckpt' | sort
