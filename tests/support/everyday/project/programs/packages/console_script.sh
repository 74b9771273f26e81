#!/bin/bash
tac train.csv | sacrebleu train.csv --score-only --metrics chrf
