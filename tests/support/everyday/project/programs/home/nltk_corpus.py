from nltk.corpus import stopwords

print(stopwords.words("english"))
