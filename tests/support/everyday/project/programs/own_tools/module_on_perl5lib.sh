#!/bin/bash
perl -MStopwords -e 'print Stopwords::list()'
