#!/bin/bash
git diff HEAD
git status --short notes.txt untracked.txt
