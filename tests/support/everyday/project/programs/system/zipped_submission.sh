#!/bin/bash
folder=$(mktemp -d)
zip -q "$folder/submission.zip" train.csv
unzip -p "$folder/submission.zip"
rm -r "$folder"
