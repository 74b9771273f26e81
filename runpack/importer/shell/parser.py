"""Builds the syntax tree with tree-sitter-bash.

tree-sitter gets an outline in which every word is `w`. Given the text itself, it cuts `$a:$b/c-$d` in two,
hangs a redirection on a whole `&&` list, and rejects valid words such as `$((10#$n))`.
"""

from __future__ import annotations

import bisect
import functools
import re
from dataclasses import replace

import tree_sitter
import tree_sitter_bash

from runpack.importer.remarks import BadSyntax
from runpack.importer.shell import tree
from runpack.importer.shell.lexer import Lexer, Token
from runpack.importer.shell.tree import Block, Node, Redirect, Word

_CLOSERS = {"if": "fi", "for": "done", "while": "done", "until": "done", "case": "esac", "{": "}"}
_BEFORE_A_COMMAND = {"if", "then", "elif", "else", "while", "until", "do", "!", "{"}
_KEYWORDS = {*_CLOSERS, *_CLOSERS.values(), *_BEFORE_A_COMMAND, "function"}
_ENDS_OF_BLOCKS = {*_CLOSERS.values(), ")"}
_SPELLINGS = {";&": ";;", ";;&": ";;", "|&": "|"}


def parse(text: str, only_line: int | None = None) -> tuple[Node, dict[int, str]]:
    """The tree, and the comments by their lines. Raises BadSyntax.

    Text that a script has put together has no lines of its own, so all of it counts as being on `only_line`.
    """
    breaks = [found.start() for found in re.finditer("\n", text)]
    lexer = Lexer(text, lambda at: only_line or 1 + bisect.bisect_left(breaks, at), _parse_tokens)
    return _parse_tokens(lexer.script()), lexer.comments


@functools.cache
def _parser() -> tree_sitter.Parser:
    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def _parse_tokens(tokens: list[Token]) -> Node:
    outline = _Outline()
    for token in tokens:
        outline.add(token)
    return outline.parse()


def _line_of(token: Token) -> int:
    match token:
        case tuple():
            return token[1]
        case Redirect(target=word) | tree.Calculation(formula=word):
            return word.line
    return token.line


class _Outline:
    def __init__(self) -> None:
        self._shown = ["\n"]
        self._size = 2
        self._tokens: dict[int, Token] = {}  # by their offsets in the outline
        self._redirects: dict[int, list[Redirect]] = {}  # of whole blocks, by the offsets of their ends
        self._open: list[Word] = []

    def add(self, token: Token) -> None:
        last = self._shown[-1]
        if isinstance(token, Redirect) and last in _ENDS_OF_BLOCKS:
            self._redirects.setdefault(self._size - 1, []).append(token)
        elif isinstance(token, tuple):
            self._show(_SPELLINGS.get(token[0], token[0]), token)
        elif isinstance(token, Word) and self._is_keyword(token.source):
            self._match_blocks(token)
            if token.source == "do" and last == "w":
                self._show(";", token)
            self._show(token.source, token)
        elif not (isinstance(token, Word) and token.source == "time" and last not in ("w", "in")):
            self._show("w", token)

    def parse(self) -> Node:
        if self._open:
            raise self._never_closed()
        root = _parser().parse(" ".join([*self._shown, "\n"]).encode()).root_node
        if root.has_error:
            while faulty := next((child for child in root.children if child.has_error), None):
                root = faulty
            # Whole statements before the mistake can be part of the error's node.
            raise self._unexpected(next((child for child in root.children if child.type in _KEYWORDS), root))
        return self._block(root.children)

    def _show(self, text: str, token: Token) -> None:
        self._tokens[self._size] = token
        self._shown.append(text)
        self._size += len(text) + 1

    def _is_keyword(self, word: str) -> bool:
        head = self._shown[-2:]
        if head[-1] == "w":
            return (head[0], word) in (("for", "in"), ("case", "in"), ("for", "do"), ("function", "{"))
        return word in _KEYWORDS and head[-1] not in ("for", "case", "function", "in")

    def _match_blocks(self, word: Word) -> None:
        if word.source in _CLOSERS:
            self._open.append(word)
        elif word.source in _CLOSERS.values():
            if not any(_CLOSERS[opener.source] == word.source for opener in self._open):
                raise BadSyntax((word.line, f"this {word.source} closes nothing"))
            if _CLOSERS[self._open[-1].source] != word.source:
                raise self._never_closed()
            self._open.pop()

    def _never_closed(self) -> BadSyntax:
        opener = self._open[-1]
        return BadSyntax((opener.line, f"this {opener.source} has no {_CLOSERS[opener.source]}"))

    def _unexpected(self, node: tree_sitter.Node) -> BadSyntax:
        offset = max((offset for offset in self._tokens if offset <= node.start_byte), default=2)
        return BadSyntax((_line_of(self._tokens[offset]), "the command that starts here is not valid bash"))

    def _word(self, node: tree_sitter.Node | None) -> Word:
        assert node is not None
        if not isinstance(word := self._tokens.get(node.start_byte), Word):
            raise self._unexpected(node)
        return word

    def _block(self, nodes: list[tree_sitter.Node], is_subshell: bool = False) -> Block:
        statements: list[Node] = []
        for node in nodes:
            if node.is_named:
                statements.append(self._statement(node))
            elif node.type == "&" and statements:
                statements[-1] = tree.Background(statements[-1])
        return Block(tuple(statements), is_subshell)

    def _statement(self, node: tree_sitter.Node) -> Node:
        parts = node.named_children
        match node.type:
            case "command":
                return self._command(node)
            case "list":
                return tree.Chain(self._statement(parts[0]), node.children[1].type, self._statement(parts[1]))
            case "pipeline":
                first, *rest = map(self._statement, parts)
                if isinstance(first, tree.Not):
                    return tree.Not(tree.Pipeline((first.body, *rest)))
                return tree.Pipeline((first, *rest))
            case "negated_command":
                return tree.Not(self._statement(parts[0]))
            case "function_definition":
                return tree.Function(self._word(parts[0]).source, self._statement(parts[-1]))
        compound, redirects = self._compound(node), self._redirects.get(node.end_byte)
        return tree.Redirected(compound, tuple(redirects)) if redirects else compound

    def _compound(self, node: tree_sitter.Node) -> Node:
        match node.type:
            case "subshell" | "compound_statement" | "do_group":
                return self._block(node.children, node.type == "subshell")
            case "if_statement":
                return self._if(node.children)
            case "for_statement":
                return self._for(node)
            case "while_statement":
                condition: Node = self._block(node.children[:-1])
                condition = tree.Not(condition) if node.children[0].type == "until" else condition
                return tree.While(condition, self._compound(node.children[-1]), self._word(node).line)
            case "case_statement":
                subject, *arms = node.named_children
                return tree.Case(self._word(subject), tuple(map(self._arm, arms)))
        raise self._unexpected(node)

    def _command(self, node: tree_sitter.Node) -> Node:
        tokens = [self._tokens[at] for at in range(node.start_byte, node.end_byte) if at in self._tokens]
        words = [token for token in tokens if not isinstance(token, Redirect)]
        if len(words) == 1 and isinstance(words[0], tree.Test | tree.Calculation):
            return words[0]
        plain = tuple(word for word in words if isinstance(word, Word))
        if len(plain) != len(words) or (plain and plain[0].source in _KEYWORDS - {"!"} and plain[0] is tokens[0]):
            raise self._unexpected(node)
        return tree.Command(plain, tuple(t for t in tokens if isinstance(t, Redirect)), _line_of(tokens[0]))

    def _if(self, nodes: list[tree_sitter.Node]) -> Node:
        kinds = [node.type for node in nodes]
        if kinds[0] == "else":
            return self._block(nodes)
        then = kinds.index("then")
        end = next((at for at, kind in enumerate(kinds) if kind.endswith("_clause")), len(nodes))
        otherwise = self._if(nodes[end].children + nodes[end + 1 :]) if end < len(nodes) else Block(())
        return tree.If(self._block(nodes[:then]), self._block(nodes[then:end]), otherwise)

    def _for(self, node: tree_sitter.Node) -> Node:
        variable, *values, group = node.named_children
        head, body = self._tokens.get(variable.start_byte), self._compound(group)
        if not isinstance(head, tree.Calculation):
            has_list = any(child.type == "in" for child in node.children)
            name = self._word(variable)
            return tree.For(name.source, tuple(map(self._word, values)) if has_list else None, body, name.line)
        clauses: list[list[tree.Part]] = [[]]
        for part in head.formula.parts:
            texts = re.split("(;)", part.text) if isinstance(part, tree.Text) else None
            for piece in [tree.Text(text, True) for text in texts] if texts else [part]:
                if piece == tree.Text(";", True):
                    clauses.append([])
                else:
                    clauses[-1].append(piece)
        if len(clauses) != 3:
            raise self._unexpected(node)
        start, test, update = (tree.Calculation(replace(head.formula, parts=tuple(parts))) for parts in clauses)
        is_endless = not head.formula.source.split(";")[1].strip()
        return Block((start, tree.While(Block(()) if is_endless else test, body, head.formula.line, update)))

    def _arm(self, node: tree_sitter.Node) -> tree.Arm:
        close = [child.type for child in node.children].index(")")
        patterns = tuple(self._word(child) for child in node.children[:close] if child.is_named)
        ending = self._tokens.get(node.children[-1].start_byte)
        return tree.Arm(patterns, self._block(node.children[close:]), ending[0] if isinstance(ending, tuple) else ";;")
