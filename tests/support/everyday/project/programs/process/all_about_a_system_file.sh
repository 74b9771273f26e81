#!/bin/bash
# With no format, stat asks for the birth time too, as Java and Rust always do.
stat /usr/bin/env | grep -o 'Size: [0-9]*'
