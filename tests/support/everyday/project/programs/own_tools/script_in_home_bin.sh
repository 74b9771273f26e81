#!/bin/bash
count-labels train.csv
