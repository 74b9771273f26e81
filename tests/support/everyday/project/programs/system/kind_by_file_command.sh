#!/bin/bash
gzip <train.csv | file --brief --mime-type -
