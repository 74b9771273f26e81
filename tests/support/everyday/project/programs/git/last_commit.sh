#!/bin/bash
git log -1 --format='%H %an %ad %s'
