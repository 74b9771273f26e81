"""The importer's shell against real bash: `python` gets the same words from both."""

import json
import subprocess
import sys

import pytest

from runpack.base.errors import RunpackError

CASES = {
    "quotes": r"""a='x  y'; python t "$a" $a '$a' "\$a \" \q" a\ b $'t\tu' "" '' "it's" x"$a"y""",
    "continued lines": 'a="1 \\\n 2\n 3"\npython t \\\n $a fo\\\no "$a"',
    "words that tree-sitter cuts": "a=1 b=2 c=3; export X=$a:$b/c-$c.$a; python t $X m.a=[1,2] a==b {} --x=$a,$b",
    "defaults": 'e=; unset u; s=v; python t ${e:-d} ${e-d} ${u-d} ${s:+"a b"} ${u:+no} ${u:=new} $u "${e:-a b}"',
    "edits": "p=a/b.tar.gz; python t ${p%.*} ${p%%.*} ${p#*/} ${p##*.} ${p/a/X} ${p//a/X} ${p/#a/Y} ${p/%gz/z} "
    "${p:2} ${p:2:3} ${p: -2} ${p^} ${p^^} ${#p} ${p//[.\\/]/_}",
    "arrays": 'a=(x "y z" # no\n w); a+=(v); a[1]+=!; python t "${a[@]}" ${a[*]} "${a[*]}" ${#a[@]} ${a[-1]} '
    '"${a[@]:1:2}" ${!a[@]} "${a[@]/#/-}" $a',
    "empty array": 'a=(); python t "${a[@]}" end',
    "associative arrays": 'declare -A m=([k]=1 ["j j"]=2); m[z]=3; k=z; python t ${m[k]} "${m[j j]}" ${m[$k]}',
    "indirection": "real=5; name=real; python t ${!name}",
    "arithmetic": "a=7 b=2 z=08; ((a += 1)); let b++; python t $((a/b)) $((-a/b)) $((-a%b)) $[a*(b+1)] $((2**3**2)) "
    "$((a>b?1:0)) $((10#$z)) $((0x10+010)) $((a-(b-1))) $((a/(b*2))) $((1<<4)) $(expr $a \\* 2)",
    "braces": "a=q; python t {1..3} x{a,b}y {08..10} {5..1..2} {$a,r} '{a,b}' {single}",
    "functions": 'x=out; f() { local x=$1; shift; python t $x "$@" $#; return 3; }; f a "b c"; python t $x $?\n'
    'function g { echo "r$1$2"; }; python t $(g 1)',
    "tests": 'a=3; [ $a -gt 2 -a x != y ] && r=1; [[ ab == a* && ! -z $a ]] && r+=2; [[ ab == "a*" ]] || r+=3\n'
    "[[ v12 =~ ^v[0-9]+$ ]] && r+=4; ! test a = b && r+=5; if false; then r=x; elif true; then r+=6; fi; python t $r",
    "case": "for v in a b.c z; do case $v in (a|q) r+=1;& k) r+=2;; *.c) r+=3;;& b*) r+=4;; *) r+=5; esac; done\n"
    "python t $r",
    "loops": "r=; for ((i=0; i<9; i++)); do ((i==1)) && continue; [ $i = 3 ] && break; r+=$i; done\n"
    "n=0; until [ $n -ge 2 ]; do n=$((n+1)); done; python t $r $n",
    "getopts": 'set -- -v -n 4 -mx rest; while getopts "vn:m:" o; do case $o in v) V=1;; n) N=$OPTARG;; '
    "m) M=$OPTARG;; esac; done; shift $((OPTIND-1)); python t $V $N $M $@",
    "heredocs": "a=1\nread -r -d '' x <<E\n--a $a\n --b \\$a\nE\ny=$(cat <<-'E'\n\t$a\n\tE\n)\npython t $x \"$y\"",
    "splitting": 'IFS=, read -ra p <<< "a,b c"; l=x:y; IFS=:; set -- $l; unset IFS; python t "${p[@]}" "$2"',
    "substitutions": 'p=/a/b/c.txt; python t `basename $p .txt` $(dirname $p) "$(printf "%s-%03d" a 7)" $(seq 2 2 6)',
    "picking lines": "l=$'a 1\\nb 2\\nc 3'; n=2; python t $(echo \"$l\" | sed -n ${n}p) $(sed '3q;d' <<< \"$l\") "
    '$(echo "$l" | head -n $n | tail -1) $(tail -n +3 <<< "$l") $(echo "$l" | wc -l) $(echo $l | wc -w)',
    "picking fields": "l=$'1,a,x\\n2,b,y'; python t $(awk -F, -v id=2 '$1==id {print $3}' <<< \"$l\") "
    "$(awk 'NR==1' <<< \"$l\") $(echo a b c | awk '{print $NF}') $(echo \"$l\" | cut -d, -f2-) "
    "$(echo A/b-c | tr /A-C _a-c) $(echo Ab | tr '[:upper:]' '[:lower:]') $(echo a-b | tr -d b)",
    "reading lines": 'l=$\'a 1\\nb 2\'; while read -r x y; do r+=$y$x; done <<< "$l"; mapfile -t m <<< "$l"\n'
    'IFS=$\'\\t\' read -r p q <<< $\'a b\\tc\'; python t $r "${m[1]}" "$p" $(printf "%q " --a b)',
    "subshells": "a=1; (a=2); echo | a=3; { b=4; } > /dev/null; python t $a $b",
    "two stages": 'export a=out; b=own; bash -c \'python t $a "$b" $1\' _ one; bash -c "a=in; python t $a \\$a $b"',
    "eval": "c=\"python t 'a b' \\$v\"; v=late; eval $c",
    "redirections between words": "python t a > /dev/stdout b 2>&1 c && python t d",
    "a test that lacks a space": 'a=; [ -z "$a"] && r=1 || r=2; python t $r',
    "keywords as words": "python t if done { } in fi",
    "template look-alikes": "python t '${{ x }}' '@{job_id}' '#' 'a: b' null ~x '~/y' $'two\\nlines' é",
    "values that YAML would change": "a=3.10 b=1e-5 c=no d=010 e=20:00:00 f=null g=True h=1_000\n"
    "python t $a $b $c $d $e $f $g $h",
}


@pytest.mark.parametrize("text", CASES.values(), ids=CASES)
def test_the_program_gets_the_words_that_bash_gives_it(imported, tmp_path, text):
    (tmp_path / "t").write_text("import json, sys; print(json.dumps(sys.argv))")
    (tmp_path / "python").symlink_to(sys.executable)
    real = subprocess.run(["bash", "-c", text], env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, capture_output=True)
    expected = [["python", *json.loads(line)] for line in real.stdout.splitlines()]
    result = imported(text.encode())
    assert expected
    assert [list(step.command) for point in result.points() for step in point.steps] == expected
    assert not result.notes("required")


def test_nothing_in_the_script_is_run(imported, tmp_path):
    imported("touch a; X=$(touch b) Y=`touch c`; echo hi > d; mkdir e; cat <(touch f); python t $X $Y")
    assert not {"a", "b", "c", "d", "e", "f"} & {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    "text",
    [
        "while true; do python t; done",
        "for ((;;)); do :; done",
        "f() { f; }; f",
        "a=x; while :; do a=$a$a; done",
        "python t {1..999999999}",
        "for i in $(seq 999999999); do :; done",
        "$(" * 5000 + ")" * 5000,
    ],
    ids=lambda text: text[:30],
)
def test_endless_work_is_refused(imported, text):
    with pytest.raises(RunpackError, match=r"job.slurm:1: the script (does not come to an end|nests too deeply)"):
        imported(text)
