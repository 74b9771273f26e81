labels: ${CORPUS_ROOT}/labels.txt
