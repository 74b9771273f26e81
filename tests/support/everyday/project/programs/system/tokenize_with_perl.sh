#!/bin/bash
echo "Ça va, très bien." | perl -CS -MUnicode::Normalize -MList::Util=uniq -ne 'print join "|", uniq NFD($_) =~ /\p{L}+/g'
