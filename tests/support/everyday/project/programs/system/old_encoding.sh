#!/bin/bash
printf '\x93\xfa\x96\x7b\x8c\xea\n' | iconv -f SHIFT_JIS -t UTF-8
