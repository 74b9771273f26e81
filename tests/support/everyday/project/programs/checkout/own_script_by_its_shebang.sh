#!/bin/bash
./prepare
