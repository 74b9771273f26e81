#!/bin/bash
git describe --tags --dirty --always
