#!/bin/bash
python -m pip freeze
