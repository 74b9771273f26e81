#!/bin/bash
git rev-parse --show-toplevel
git ls-files '*.csv'
