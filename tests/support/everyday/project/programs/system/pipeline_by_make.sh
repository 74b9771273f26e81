#!/bin/bash
make --silent vocabulary.txt
cat vocabulary.txt
make --question vocabulary.txt && echo "up to date"
rm vocabulary.txt
