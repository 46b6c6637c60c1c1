//! A rough reading of shell lines, to find the programs and scripts that they name. It never decides what runs.

use std::path::{Path, PathBuf};

const INTERPRETERS: &[&str] = &[
    "sh",
    "bash",
    "dash",
    "zsh",
    "ksh",
    "fish",
    "source",
    ".",
    "python",
    "node",
    "deno",
    "bun",
    "tsx",
    "ruby",
    "perl",
    "php",
    "lua",
    "Rscript",
    "pwsh",
    "awk",
    "tclsh",
    "osascript",
];
/// Words that stand before the program.
const PREFIXES: &[&str] = &[
    "if", "then", "else", "elif", "while", "until", "do", "!", "{", "time", "exec", "env", "nice", "nohup", "sudo",
    "timeout", "xargs", "setsid",
];
const BUILT_INS: &[&str] = &[
    "fi", "done", "for", "case", "esac", "}", "[", "[[", ":", ".", "source", "cd", "echo", "printf", "test", "true",
    "false", "exit", "export", "set", "unset", "read", "shift", "trap", "wait", "kill", "eval", "return", "break",
    "continue", "local", "umask", "ulimit", "pwd", "command", "type", "function", "declare", "apx",
];

/// The simple commands of a line, as words without their quotes.
fn commands(line: &str, depth: usize) -> Vec<Vec<String>> {
    // What follows a here-document's opening line is data.
    let end = line.find("<<").and_then(|at| Some(at + line[at..].find('\n')?)).unwrap_or(line.len());
    let (mut all, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let (mut chars, mut quote, mut redirect) = (line[..end].chars().chain(['\n']).peekable(), None, false);
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('\''), _) => word.push(c),
            (_, '\\') => word.extend(chars.next().filter(|next| *next != '\n')),
            (_, '$' | '`') if c == '`' || chars.next_if_eq(&'(').is_some() => {
                let mut open = 1;
                let inside = |next: &char| {
                    open += i32::from(*next == '(') - i32::from(*next == ')');
                    if c == '`' { *next != '`' } else { open > 0 }
                };
                let inner: String = chars.by_ref().take_while(inside).collect();
                if depth < 8 && !inner.starts_with('(') {
                    all.extend(commands(&inner, depth + 1));
                }
                word.push('$');
            }
            (Some(_), _) => word.push(c),
            (None, '"' | '\'') => quote = Some(c),
            (None, '#') if word.is_empty() => while chars.next_if(|next| *next != '\n').is_some() {},
            (None, _) if c.is_whitespace() || ";&|()<>".contains(c) => {
                let finished = std::mem::take(&mut word);
                if !finished.is_empty() && !std::mem::take(&mut redirect) {
                    words.push(finished);
                }
                if c == '>' {
                    redirect = true;
                    chars.next_if_eq(&'&');
                } else if ";&|()\n".contains(c) {
                    all.push(std::mem::take(&mut words));
                }
            }
            (None, _) => word.push(c),
        }
    }
    let is_prefix = |word: &&String| {
        PREFIXES.contains(&word.as_str())
            || word.contains('=')
            || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
    };
    all.iter()
        .map(|words| words.iter().skip_while(is_prefix).cloned().collect::<Vec<_>>())
        .filter(|words| !words.is_empty())
        .collect()
}

/// The programs that a line needs: a bare name is looked up on PATH, any other in the working folder.
pub fn programs(line: &str) -> Vec<String> {
    // Patterns of a `case` and calls of a function look like programs.
    if line.contains("case ") || line.contains("()") {
        return Vec::new();
    }
    let mut moved = false;
    let needed = commands(line, 0).into_iter().map(|mut words| words.swap_remove(0)).filter(|name| {
        moved |= name == "cd";
        !(BUILT_INS.contains(&name.as_str()) || name.contains(['$', '*', '~']) || (moved && name.contains('/')))
    });
    needed.collect()
}

/// The files that a line runs, as the program or as an interpreter's script, relative to its working folder.
pub fn scripts(line: &str) -> Vec<PathBuf> {
    scripts_within(line, 0)
}

fn scripts_within(line: &str, depth: usize) -> Vec<PathBuf> {
    let (mut found, mut folder) = (Vec::new(), PathBuf::new());
    for words in commands(line, depth) {
        let (program, arguments) = (&words[0], &words[1..]);
        let name = Path::new(program).file_name().map_or(program.into(), |name| name.to_string_lossy());
        let is_interpreter = |name: &str| {
            name == "." || INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        };
        let mut named: Vec<PathBuf> = program.contains('/').then(|| program.into()).into_iter().collect();
        let mut operands = arguments
            .iter()
            .filter(|word| !word.starts_with(['-', '+']) && !["run", "pipefail"].contains(&word.as_str()));
        if program == "cd" {
            folder.extend(arguments.first());
        } else if is_interpreter(&name) || ["uv", "npx", "poetry"].contains(&&*name) {
            match operands.find(|word| !is_interpreter(word)) {
                Some(inner)
                    if name.ends_with("sh")
                        && arguments.iter().any(|word| word.starts_with('-') && word.ends_with('c'))
                        && depth < 8 =>
                {
                    named.extend(scripts_within(inner, depth + 1));
                }
                script => named.extend(script.map(Into::into)),
            }
        }
        found.extend(named.iter().map(|path| folder.join(path.strip_prefix("$PWD").unwrap_or(path))));
    }
    found
}

#[cfg(test)]
mod tests {
    #[test]
    fn scripts_are_found_and_data_files_are_not() {
        let line = r#"A=1 ./a.sh data.txt 2>&1 >out/log && python3 -u "b c.py" in.csv | cat notes/x.md; echo "$(sh d.sh)"
                      bash -c 'node e.js'; cd sub && timeout 5 ./f.sh # ./no.sh"#;
        let mut found: Vec<String> = super::scripts(line).iter().map(|path| path.display().to_string()).collect();
        found.sort();
        assert_eq!(found, ["./a.sh", "b c.py", "d.sh", "e.js", "sub/./f.sh"]);
        assert_eq!(super::programs("if gh pr list | jq . > x; then echo $((1+2)); fi"), ["gh", "jq"]);
    }
}
