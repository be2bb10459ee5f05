"""Properties of the code that splits C++ text into declarations."""

from hypothesis import given
from hypothesis import strategies as st

from runner.backends.cuda.source.declarations import blanked, find_declarations, only_code

SIGNS = [*"(){}<>[];,=\"'\\\n#*/ é", "//", "/*", "*/", 'R"x(', ')x"', "1'0"]
DIRECTIVES = ["#if A\n", "#else\n", "#endif\n", "#define B "]
WORDS = ["struct S", "namespace n", "template", "operator", "void f", "MACRO"]
ANY_TEXT = st.lists(st.sampled_from(SIGNS + DIRECTIVES + WORDS), max_size=30).map("".join)
DECLARATIONS = {
    "scale": 'template <int N> __global__ void scale(float *x) { printf("}"); }',
    "main": "int main() { if (a < b) { f<<<1, 2>>>('{'); } }",
    "Body": "struct Body { Body() : a{1}, b{2} {} int a, b; };",
    "table": "const int table[2] = {1'000, 2};",
    "Real": "typedef float Real;",
}
BETWEEN = st.sampled_from(["\n", " ", "\r\n", "// }\n", "/* { */", "\n#define X { \\\n (\n", ";\n"])


@given(ANY_TEXT)
def test_any_text_keeps_its_positions_and_gives_declarations_in_order(text):
    newlines = [index for index, letter in enumerate(text) if letter == "\n"]
    for changed in (only_code(text), blanked(text)):
        assert len(changed) == len(text)
        assert [index for index, letter in enumerate(changed) if letter == "\n"] == newlines
    edges = [edge for one in find_declarations(text) for edge in (one.start, one.end)]
    assert [0, *edges, len(text)] == sorted([0, *edges, len(text)])


@given(st.lists(st.tuples(st.sampled_from(list(DECLARATIONS)), BETWEEN)))
def test_each_declaration_is_found_whole_whatever_lies_between(parts):
    text = "".join(DECLARATIONS[name] + between for name, between in parts)
    found = [(one.name, text[one.start : one.end]) for one in find_declarations(text)]
    assert found == [(name, DECLARATIONS[name]) for name, _ in parts]
