vocabulary.txt: train.csv
	cut -d, -f1 $< | sort >$@
