#!/bin/bash
echo "epochs ${EPOCHS:-1}"
