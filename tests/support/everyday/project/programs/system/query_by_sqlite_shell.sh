#!/bin/bash
sqlite3 :memory: '.import --csv train.csv train' 'select sum(label) from train'
