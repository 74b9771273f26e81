#!/bin/bash
tar --zstd -cf - train.csv | zstd -d | tar -xOf - | xz | xz -d
