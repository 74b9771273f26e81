#!/bin/bash
# Gives the user what the programs use: tools, a home, data, and a checkout that has been worked in. Runs in the checkout.
# shellcheck disable=SC2016
set -eu

put() { mkdir -p "$(dirname "$1")" && printf '%b\n' "$2" >"$1"; }
put_program() { put "$1" "#!/usr/bin/env bash\n$2" && chmod +x "$1"; }

put_program ~/bin/count-labels 'tail -n +2 "$1" | wc -l'
put_program ~/opt/phonemizer/bin/phonemize 'grep "^$1" "$(dirname "$0")/../share/lexicon"'
put ~/opt/phonemizer/share/lexicon 'cat K AE T'
put ~/python/labtools.py 'SEED = 1234'
put ~/perl5/Stopwords.pm 'package Stopwords; sub list { "a the" } 1;'
mkdir ~/lib
echo 'int answer(void) { return 42; }' | cc -shared -fPIC -x c -o ~/lib/libfastloss.so -

put ~/nltk_data/corpora/stopwords/english 'a\nthe'
put ~/.config/matplotlib/matplotlibrc 'lines.linewidth: 7'
put ~/.trainerrc '[defaults]\nprecision = bf16'
put ~/.cache/torch/hub/checkpoints/resnet.pth weights
put ~/.lab_settings 'LAB_QUEUE=long'
put ~/.gitconfig '[user]\nname = Ada'
put ../splits/valid.txt '4 5 6'
mkdir ~/studies
sqlite3 ~/studies/b.db 'create table trials (id primary key, loss); insert into trials values (1, 0.5)'

for name in scratch/{images/{a,b}.png,pre.pt,tokens.bin,group.txt,experiment/model.pt,{staging,final}/keep} \
    scratch/shards/{0,more/1}.txt {speech,pool}/{a,b}.txt {corpora,features}/a.txt corpus/labels.txt "users/$USER/seed"; do
    put "/srv/$name" "this is $name"
done
chmod 640 /srv/scratch/group.txt
mkdir /srv/scratch/subset
ln -s /srv/pool/a.txt ../../pool/b.txt /srv/scratch/subset
ln -s /srv/corpora ~/corpora

put .gitignore '.env\n__pycache__\nlocal_settings.py\n/data/*\n/datasets/'
printf '/%s/\n' checkpoints output runs lightning_logs outputs results logs >>.gitignore
put_program prepare 'echo "prepared in ${PWD##*/}"'
put notes.txt first
put data/0.shard tracked
ln -s /srv/features features
git add --all
git add --force data/0.shard
git commit --quiet --message 'Add data'
git tag v1.0
git commit --quiet --allow-empty --message 'Tune the rate'
git remote add origin https://example.invalid/lab/project.git
put notes.txt second
put untracked.txt new

put .env ACCUMULATE=64
put local_settings.py 'WORKERS = 12'
for name in checkpoints/last.ckpt output/{last,history}.pt runs/{a,b,c}/model.pt lightning_logs/version_0/hparams.yaml \
    outputs/old.pt results/{best.pt,fold/1.pt} logs/{a,b}/last.ckpt data/1.shard datasets/wiki/train.txt; do
    put "$name" "this is $name"
done
touch -d '2 days ago' runs/{a,c}/model.pt
