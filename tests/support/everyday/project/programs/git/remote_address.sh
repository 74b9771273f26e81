#!/bin/bash
git remote get-url origin
