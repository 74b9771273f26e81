"""Cuts a script into words and operators, by bash's rules for quotes, expansions and heredocs."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from dataclasses import replace

from runpack.base.regex import Regex
from runpack.importer.remarks import BadSyntax
from runpack.importer.shell import tree
from runpack.importer.shell.tree import Part, Redirect, Text, Word

Token = Word | Redirect | tree.Test | tree.Calculation | tuple[str, int]  # the last is an operator and its line

_TEST_OPERATOR = Regex(r"&&|\|\||[()<>&|]")
_GAP = Regex(r"(?:[ \t]|\\\n)*")
_OPERATOR = Regex(r";;&|;;|;&|&&|\|\||\|&|[;&|()\n]")
_REDIRECT = Regex(r"(?:\d{0,2}(?:<<<|<<-|<<|>>|>&|<&|>\||<>|>|<)|&>>?)(?!\()")
_NAME = Regex(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.ASCII)
_BRACED = Regex(r"([#!](?=[\w@*]))?([A-Za-z_]\w*|\d{1,9}|[@*#?$!-])", re.ASCII)
_MODIFIER = Regex(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|[:@*]|(?=\})")
_PLAIN = Regex(r"[\w.,=+-]+|.", re.S)
_ANSI_STRING = Regex(r"\$'((?:[^'\\]|\\.)*)'", re.S)
_BACKTICKS = Regex(r"`((?:[^`\\]|\\.)*)`", re.S)
_WORD_ENDS = " \t\n;&|()<>"


class Lexer:
    def __init__(self, text: str, line_at: Callable[[int], int], parse: Callable[[list[Token]], tree.Node]) -> None:
        self._text, self._at = text, 0
        self._line_at = line_at
        self._parse = parse
        self._braces: list[tuple[int, int]] = []  # where each `${` opens and closes
        self._runaway_quotes: dict[str, int] = {}
        self.comments: dict[int, str] = {}

    def script(self) -> list[Token]:
        try:
            return self._tokens(None)
        except BadSyntax as error:
            # A `${` that lacks its `}` swallows the lines below, so the error shows far from its cause.
            raise BadSyntax(*(self._open_braces() or error.mistakes)) from None

    def _tokens(self, opened_at: int | None) -> list[Token]:
        tokens: list[Token] = []
        heredocs: list[int] = []
        depth = cases = 0
        while self._take(_GAP) and self._at < len(self._text):
            line = self._line()
            if self._sees("#"):
                self.comments[line] = self._rest_of_line()
            elif redirect := self._take(_REDIRECT):
                if redirect[0].lstrip("0123456789") in ("<<", "<<-"):
                    heredocs.append(len(tokens))
                self._take(_GAP)
                tokens.append(Redirect(redirect[0], self._shell_word()))
            elif self._sees("((") and (formula := self._formula("((", "))")):
                tokens.append(tree.Calculation(formula))
            elif operator := self._take(_OPERATOR):
                if operator[0] == ")" and opened_at is not None and not depth and not cases:
                    return tokens
                depth = max(depth + (operator[0] == "(") - (operator[0] == ")"), 0)
                tokens.append((operator[0], line))
                while operator[0] == "\n" and heredocs:
                    at = heredocs.pop(0)
                    tokens[at] = self._heredoc(tokens[at])
            else:
                word = self._shell_word()
                if not tokens or isinstance(tokens[-1], tuple):
                    cases += (word.source == "case") - (word.source == "esac")
                tokens.append(self._test(line) if word.source == "[[" else word)
        if opened_at is not None:
            raise self._unclosed("$(", opened_at)
        return tokens

    def _shell_word(self) -> Word:
        start, line = self._at, self._line()
        if self._sees("<(", ">("):
            self._at += 2
            self._tokens(start)
            source = self._text[start : self._at]
            return Word((tree.Substitution(tree.Command((), (), line), source, True, line),), source, line)
        word = self._word(_WORD_ENDS)
        if not word.source:
            raise BadSyntax((line, "a word is missing here"))
        if self._sees("(") and word.source.endswith("=") and word.as_assignment():
            return replace(word, parts=(*word.parts, self._items()))
        return word

    def _items(self) -> tree.Items:
        start, words = self._at, list[Word]()
        self._at += 1
        while self._take(_GAP) and not self._skip(")"):
            if self._sees("#"):
                self._rest_of_line()
            elif self._at >= len(self._text) or self._sees(*";&|("):
                raise self._unclosed("(", start)
            elif not self._skip("\n"):
                words.append(self._shell_word())
        return tree.Items(tuple(words))

    def _test(self, line: int) -> tree.Test:
        start, words = self._at, list[Word]()
        while self._take(_GAP) and not self._skip("]]"):
            is_regex = bool(words) and words[-1].source == "=~"
            if self._at >= len(self._text) or self._sees(";"):
                raise self._unclosed("[[", start)
            if not is_regex and (operator := self._take(_TEST_OPERATOR)):
                words.append(Word((Text(operator[0], False),), operator[0], line))
            elif not self._skip("\n"):
                words.append(self._word(" \t\n" if is_regex else _WORD_ENDS))
        return tree.Test(tuple(words), line)

    def _heredoc(self, redirect: Token) -> Redirect:
        assert isinstance(redirect, Redirect)
        ending, first, lines = re.sub(r"""["'\\]""", "", redirect.target.source), self._at, []
        while True:
            if self._at >= len(self._text):
                problem = f"the heredoc never ends: no line is {ending} alone, with no space before or after it"
                raise BadSyntax((redirect.target.line, problem))
            line = self._rest_of_line().lstrip("\t" if redirect.operator.endswith("-") else "")
            self._skip("\n")
            if line == ending:
                break
            lines.append(line + "\n")
        body = "".join(lines)
        if ending != redirect.target.source:
            return Redirect("<<", Word((Text(body, True),), body, self._line(first)))
        return Redirect("<<", self._nested(body, first)._word("", quoted=True, escapable="$`\\"))

    def _word(self, ends: str, quoted: bool = False, escapable: str = '$`\\"') -> Word:
        start, parts = self._at, list[Part]()
        while self._at < len(self._text) and (character := self._text[self._at]) not in ends:
            if character == "\\":
                escaped = self._text[self._at + 1 : self._at + 2]
                self._at += 2
                if escaped != "\n":
                    is_escape = escaped and (not quoted or escaped in escapable + ends)
                    parts.append(Text(escaped if is_escape else "\\" + escaped, True))
            elif character == "'" and not quoted:
                parts.append(self._single_quoted())
            elif character == '"' and '"' in escapable:
                parts += self._enclosed('"', '"', quoted=True).parts or [Text("", True)]
            elif character == "\N{NO-BREAK SPACE}" and not quoted:
                raise BadSyntax((self._line(), "a no-break space, which bash takes for a letter; type it again"))
            elif character in "$`":
                parts.append(self._expansion(quoted))
            elif plain := self._take(_PLAIN):
                last = parts[-1] if parts else None
                if isinstance(last, Text) and last.quoted == quoted and len(last.text) < 1000:
                    parts[-1] = Text(last.text + plain[0], quoted)
                else:
                    parts.append(Text(plain[0], quoted))
        return Word(tuple(parts), self._text[start : self._at], self._line(start))

    def _single_quoted(self) -> Text:
        start = self._at
        if (end := self._text.find("'", start + 1)) < 0:
            raise self._unclosed("'", start)
        self._at = end + 1
        self._note_runaway("'", start)
        return Text(self._text[start + 1 : end], True)

    def _enclosed(self, opener: str, closer: str, quoted: bool) -> Word:
        start = self._at
        self._at += len(opener)
        word = self._word(closer, quoted)
        if not self._skip(closer):
            raise self._unclosed(opener, start)
        self._note_runaway(opener, start)
        return word

    def _expansion(self, quoted: bool) -> Part:
        start, line = self._at, self._line()
        if self._sees("`"):
            if not (found := self._take(_BACKTICKS)):
                raise self._unclosed("`", start)
            inner = self._nested(re.sub(r"\\([$`\\])", r"\1", found[1]), start)
            return tree.Substitution(self._parse(inner.script()), found[0], quoted, line)
        if not quoted and (found := self._take(_ANSI_STRING)):
            return Text(unescape(found[1]), True)
        if self._sees("$((") and (formula := self._formula("$((", "))")):
            return tree.Arithmetic(formula, quoted)
        if self._sees("$["):
            return tree.Arithmetic(self._enclosed("$[", "]", quoted=True), quoted)
        if self._skip("$("):
            return tree.Substitution(self._parse(self._tokens(start)), self._text[start : self._at], quoted, line)
        if self._skip("${"):
            self._braces.append((start, len(self._text)))
            slot, parameter = len(self._braces) - 1, self._braced(start, quoted)
            self._braces[slot] = (start, self._at)
            return parameter
        self._at += 1
        name = self._take(_NAME)
        return tree.Parameter(name[0], quoted, line) if name else Text("$", quoted)

    def _braced(self, start: int, quoted: bool) -> tree.Parameter:
        name = self._take(_BRACED)
        index = self._enclosed("[", "]", quoted=True) if name and self._sees("[") else None
        if not name or not (modifier := self._take(_MODIFIER)):
            raise BadSyntax((self._line(start), "bash cannot expand this ${...}"))
        operator = modifier[0]
        separator = operator[0] if operator == ":" or operator.startswith("/") else ""
        operands = [self._word("}" + separator, quoted and operator[-1:] in ("-", "=", "+"))]
        if separator and self._skip(separator):
            operands.append(self._word("}"))
        if not self._skip("}"):
            raise self._unclosed("${", start)
        return tree.Parameter(name[2], quoted, self._line(start), name[1] or "", index, operator, tuple(operands))

    def _formula(self, opener: str, closer: str) -> Word | None:
        """None if the parentheses turn out to be those of subshells."""
        start, depth = self._at + len(opener), 0
        for parenthesis in re.compile(r"[()]").finditer(self._text, start):
            depth += 1 if parenthesis[0] == "(" else -1
            if depth < 0:
                if not self._text.startswith(closer, parenthesis.start()):
                    return None
                self._at = parenthesis.start() + len(closer)
                inner = self._nested(self._text[start : parenthesis.start()], start)
                return inner._word("", quoted=True)
        raise self._unclosed(opener, self._at)

    def _nested(self, text: str, start: int) -> Lexer:
        return Lexer(text, lambda at: self._line(start + at), self._parse)

    def _open_braces(self) -> list[tuple[int, str]]:
        rests = {start: self._text[start:end].partition("\n") for start, end in self._braces[-100:]}
        return [
            (self._line(start), "${ is never closed")
            for start, (line, line_break, _) in rests.items()
            if line_break and line.count("${") > line.count("}")
        ]

    def _unclosed(self, opener: str, at: int) -> BadSyntax:
        # After a quote that lacks its partner, the later ones pair up wrongly and only the last is left over.
        at = self._runaway_quotes.get(opener, at)
        return BadSyntax((self._line(at), f"{opener} is never closed"))

    def _note_runaway(self, quote: str, start: int) -> None:
        """A text of several lines that ends in the middle of a word was closed by another's opening quote."""
        if self._line(start) != self._line() and not self._sees(*_WORD_ENDS):
            self._runaway_quotes.setdefault(quote, start)

    def _line(self, at: int | None = None) -> int:
        return self._line_at(self._at if at is None else at)

    def _rest_of_line(self) -> str:
        start, end = self._at, self._text.find("\n", self._at)
        self._at = len(self._text) if end < 0 else end
        return self._text[start : self._at]

    def _sees(self, *texts: str) -> bool:
        return self._text.startswith(texts, self._at)

    def _skip(self, text: str) -> bool:
        seen = self._sees(text)
        self._at += len(text) * seen
        return seen

    def _take(self, pattern: Regex[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found


def unescape(text: str) -> str:
    """The backslash escapes of `$'...'`, `echo -e` and `printf`."""
    escapes = r"""\\(?:[abfnrtv\\'"]|x(?!00)[0-7][0-9a-fA-F]|0[1-7][0-7])"""
    return re.sub(escapes, lambda escape: codecs.decode(escape[0], "unicode_escape"), text)
