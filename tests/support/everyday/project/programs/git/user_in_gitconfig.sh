#!/bin/bash
git config user.name
