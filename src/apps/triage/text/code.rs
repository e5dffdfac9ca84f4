//! Recognises source code, and Markdown, by the lines that only they would hold.

use std::sync::LazyLock;

use regex::bytes::{RegexSet, RegexSetBuilder};

/// One sign can be a quotation or chance.
const ENOUGH_SIGNS: usize = 2;
pub const MARKDOWN: &str = "text/markdown";

pub struct Language {
    pub name: &'static str,
    pub mime: &'static str,
    /// Programs that a `#!` line names, without their version.
    interpreters: &'static [&'static str],
    signs: &'static [&'static str],
}

/// Of two languages with equally many signs the earlier wins, so a language stands before its extensions.
#[rustfmt::skip]
const LANGUAGES: &[Language] = &[
    Language { name: "Python", mime: "text/x-python", interpreters: &["python", "pypy"], signs: &[
        r"^\s*(async )?def \w+\(.*(:|,|\()$", r"^from [\w.]+ import [\w(*]", r"^import [\w.]+( as \w+)?$",
        r"^class \w+(\(.*\))?:$", r"^if __name__ == ", r#"^\s*""""#, r"^\s+(elif .*|else|try|except.*|for .* in .*):$",
        r"^\s*print\(.*\)$", r"^\s+self\.\w+ = .*[^;]$",
    ] },
    Language { name: "C", mime: "text/x-c", interpreters: &[], signs: &[
        r#"^#\s*include\s*[<"][\w/.+-]+[>"]"#, r"^#\s*(define|ifn?def) \w+", r"^#\s*endif\b", r"^typedef \w+ ",
        r"^(static |extern )?(const |unsigned )?(int|void|char|double) \**\w+ ?\(", r"\b(printf|malloc|sizeof) ?\(.*;$",
    ] },
    Language { name: "C++", mime: "text/x-c++", interpreters: &[], signs: &[
        r"^#\s*include\s*<[a-z_]+>", r"^(using )?namespace \w+(;| \{|$)", r"^\s*template ?<", r"\bstd::\w+(<| <<| \w)",
        r"^\s*(public|private|protected):$", r#"^#\s*include\s*[<"][\w/.+-]+[>"]"#, r"^#\s*(define|ifn?def) \w+",
        r"^#\s*endif\b", r"^(static )?(int|void) \w+ ?\(",
    ] },
    Language { name: "Rust", mime: "text/x-rust", interpreters: &[], signs: &[
        r"^\s*(pub(\(\w+\))? )?(async |const |unsafe )?fn \w+[<(]", r"^(pub )?use \w+::.*[;{]$", r"^\s*#!?\[\w+.*\]$",
        r"^\s*let (mut \w+|Some\(|Ok\()", r"^impl[ <].*\{$", r"\b(println|assert_eq|vec|format)![(\[]", r"^\s*//[/!] ",
        r"^(pub )?mod \w+;$", r"^pub (struct|enum|trait|const) ",
    ] },
    Language { name: "Go", mime: "text/x-go", interpreters: &[], signs: &[
        r"^package \w+$", r"^func (\(.*\) )?\w+[(\[]", r#"^import (\($|")"#, r"^\s+\w+(, \w+)? := ",
        r"^type \w+ (struct|interface) \{",
    ] },
    Language { name: "Java", mime: "text/x-java", interpreters: &[], signs: &[
        r"^package [\w.]+;$", r"^import (static )?[\w.*]+;$", r"^(public )?(final |abstract )?(class|interface) \w+.*\{$",
        r"\bSystem\.(out|err)\.print", r"^\s+(public|private|protected) [\w<>\[\] ]+ [a-z]\w*\(", r"^\s+@Override$",
    ] },
    Language { name: "C#", mime: "text/x-csharp", interpreters: &[], signs: &[
        r"^using [A-Z][\w.]*;$", r"^namespace [A-Z][\w.]*", r"\bConsole\.Write", r"\{ get;", r"\bstatic \w+ Main\(",
    ] },
    Language { name: "JavaScript", mime: "text/javascript", interpreters: &["node", "deno"], signs: &[
        r"^\s*(export )?(async )?function\*? ?\w*\([\w, ]*\) ?\{", r"^\s*(export )?(const|var) [\w{][\w{}, ]* = ",
        r#"\brequire\(['"]|^import .* from ['"]"#, r"\bconsole\.(log|error)\(", r"\bmodule\.exports\b|^export default ",
        r#"^['"]use strict['"]"#, r"\) => \{$", r" [=!]== ", r"\b(document|window)\.\w+[(.]",
    ] },
    Language { name: "TypeScript", mime: "text/x-typescript", interpreters: &[], signs: &[
        r"^(export |declare )+(interface|type|enum|namespace) \w+|^(export )?declare (function|class|const) \w+", r"\w\??: (string|number|boolean|any)\b[,;) \[]",
        r"\): (void|string|number|boolean|[A-Z]\w*<.*>)( \{|;)", r#"^import .* from ['"]"#, r"^interface \w+ \{",
        r"^\s*(export )?(const|var) [\w{][\w{}, ]* = ", r"\bconsole\.(log|error)\(",
        r"^(export )?(default )?(async )?function \w+(<.*>)?\((\w+\??: |\): )", r"\b(const|let) \w+: (string|number|boolean)\b",
        r"^(export )?type \w+(<.*>)? = .*[;{|]$", r"^(import|export) type [{\w]", r"^\s+(readonly )?\w+\??: \w+(\[\]|<.*>)?;$",
        r"^export (abstract |default )?(class|function|const) \w+(<|: |.* implements |\(.*\): )",
    ] },
    Language { name: "Ruby", mime: "text/x-ruby", interpreters: &["ruby"], signs: &[
        r#"^require(_relative)? ['"]"#, r"^\s*def [\w.]+[?!]?(\(.*\))?$", r"^\s*end$", r"^\s*(module|class) [A-Z][\w:]*( < [\w:]+)?$", r" do \|[\w, ]+\|$",
        r#"^\s*(puts ["'\w]|attr_\w+ :)"#,
    ] },
    Language { name: "Perl", mime: "text/x-perl", interpreters: &["perl"], signs: &[
        r"^use (strict|warnings);", r"^\s*(my|our) [$@%(]", r"^sub \w+", r"^package \w+(::\w+)+;", r"^(1;|=cut)$",
    ] },
    Language { name: "PHP", mime: "text/x-php", interpreters: &["php"], signs: &[] },
    Language { name: "Shell", mime: "text/x-shellscript", interpreters: &["sh", "bash", "dash", "zsh", "ksh"], signs: &[
        r"^\s*(el)?if .*; then$", r"^\s*(fi|esac)$", r"^\s*(for|while) .*; do$", r"^\s*export [A-Z_]+=", r"^set -[eux]",
    ] },
    Language { name: "Lua", mime: "text/x-lua", interpreters: &["lua", "luajit"], signs: &[
        r"^\s*local \w+(, \w+)* =", r"^\s*(else)?if .*[^;] then($| .* end$)", r"^(local )?function [\w.:]+ ?\([\w, .]*\)$",
        r"^\s*for \w+(, ?\w+)? (in \w.*\)|= .*,.*) do\b", r"^end\)?$", r#"(=|^return) require ?\(?['"][\w.-]+['"]\)?$"#, r#"['"] \.\. \w"#,
        r"^return (\{|\w+$)", r" ~= nil\b|^--\[\[",
    ] },
    Language { name: "SQL", mime: "application/sql", interpreters: &[], signs: &[
        r"\A(\s|--.*\n|\\.*\n|/\*.*\*/)*(?i:select|insert into|update|delete from|create|alter|drop|with|begin)\b[^;]*;$",
        r#"^(?i:(create|alter|drop) (or replace |unique )?(table|index|view|function|schema|type|trigger|extension) (if (not )?exists |[\w."`]+( ?[(;]|$| (as|on|add|drop|alter|rename|update) )))"#,
        r#"^\s*(?i:insert into [\w."`]+ ?(\(|values|select|$)|delete from [\w."`]+(;| where )|update [\w."`]+ set \w+ ?=)"#,
        r"^\s*(SELECT\b|select (\*|count\(|[\w.]+, ?[\w.]+(,|$| from )))",
        r"\bFROM \w+.*(;|\bWHERE\b)|^\s*WHERE |\bwhere [\w.]+ (=|<|>|is null)", r"\b(PRIMARY KEY|NOT NULL|(GROUP|ORDER) BY)\b|\b(primary key|not null)[,)]",
    ] },
    Language { name: "CSS", mime: "text/css", interpreters: &[], signs: &[
        r"^([.#:*][\w-]*|body|html|a|p|h\d|div)\b[\w .#:,>-]*\{", r"^@(media|font-face|keyframes)\b",
        r"[{\s](color|margin|padding|display|background|font|border|width)[\w-]*: ?[\w#%. -]+;",
    ] },
    Language { name: "Markdown", mime: MARKDOWN, interpreters: &[], signs: &[
        r"\A#{1,2} \w.*\n(\n|\z)", r"(\A|\n\n)#{2,4} \w.*\n", r"^```", r"^```[a-z]+$", r"\[[\w !.`-]+\]\([\w#./][^ )]*\)", r"(^| )\*\*\w[\w ]*:?\*\*",
        r"^\|? ?:?-{3,}:? ?\|", r"^#+ .*\n\n([*-] |1\. |[A-Z][a-z]* [a-z]+ )",
    ] },
];

/// The language that a script states on its first line.
pub fn declared(text: &str) -> Option<&'static Language> {
    let program = match text.strip_prefix("#!") {
        None if text.starts_with("<?php") => "php",
        None => return None,
        Some(script) => {
            let mut words = script.lines().next()?.split_whitespace().filter_map(|word| word.rsplit('/').next());
            words.find(|word| *word != "env" && !word.starts_with('-'))?
        }
    };
    let program = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    LANGUAGES.iter().find(|language| language.interpreters.contains(&program))
}

/// The language with the most signs in `text`, if it has enough.
pub fn recognise(text: &str) -> Option<&'static Language> {
    // What Markdown quotes between fences is not what the file is written in.
    let unfenced = text.split("\n```").step_by(2).collect::<Vec<_>>().join("\n```text\n");
    let (language, signs) = count_signs(&unfenced).rev().max_by_key(|(_, signs)| *signs)?;
    (signs >= ENOUGH_SIGNS).then_some(language)
}

/// Whether this language's signs are known, and `text` has none of them.
pub fn rules_out(text: &str, name: &str) -> bool {
    count_signs(text).any(|(language, signs)| language.name == name && signs == 0)
}

pub fn by_mime(mime: &str) -> Option<&'static Language> {
    LANGUAGES.iter().find(|language| language.mime == mime)
}

fn count_signs(text: &str) -> impl DoubleEndedIterator<Item = (&'static Language, usize)> {
    static SIGNS: LazyLock<RegexSet> = LazyLock::new(|| {
        let mut signs = RegexSetBuilder::new(LANGUAGES.iter().flat_map(|language| language.signs));
        signs.unicode(false).multi_line(true).crlf(true).build().expect("the patterns are valid")
    });
    let found = SIGNS.matches(text.as_bytes());
    let mut indices = 0..;
    let counts = LANGUAGES.iter().map(|language| {
        (language, indices.by_ref().take(language.signs.len()).filter(|&index| found.matched(index)).count())
    });
    counts.collect::<Vec<_>>().into_iter()
}
