import sacrebleu

said, meant = ["the cat sat on a mat"], [["the cat sat on the mat"]]
print(sacrebleu.corpus_bleu(said, meant), sacrebleu.corpus_chrf(said, meant))
