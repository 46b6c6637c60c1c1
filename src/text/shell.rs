//! An approximate parser of shell lines, which finds the programs and scripts that they name. Only
//! `reads_variable` affects whether a command runs.

use std::path::{Path, PathBuf};

const INTERPRETERS: &str = ". source sh bash dash zsh ksh fish python node deno bun tsx ruby perl \
                            php lua Rscript pwsh awk tclsh osascript";
/// Keywords and wrappers that can come before the real program.
const PREFIXES: &str = "if then else elif while until do ! { time exec env nice ionice nohup sudo \
                        timeout xargs setsid flock chronic stdbuf";
/// The options of those wrappers that take the next word as their value.
const WITH_VALUE: &[(&str, &str)] = &[
    ("env", "-u -C"),
    ("exec", "-a"),
    ("flock", "-w -E"),
    ("ionice", "-c -n"),
    ("nice", "-n"),
    ("stdbuf", "-i -o -e"),
    ("sudo", "-u -g -C -D -p"),
    ("time", "-f -o"),
    ("timeout", "-s -k"),
    ("xargs", "-a -d -n -s -E -I -L -P"),
];
const INTERPRETERS_WITH_VALUE: &str = "-W -X -r --require --import";
const BUILT_INS: &str = "fi done for case esac } [ [[ : . source cd echo printf test true false \
                         exit export set unset read shift trap wait kill eval return break \
                         continue local umask ulimit pwd command type function declare apx";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

fn without_here_documents(line: &str) -> String {
    let mut end: Option<String> = None;
    let is_code = |line: &&str| {
        if end.is_some() {
            end.take_if(|end| end == line.trim());
            return false;
        }
        let word = line
            .split_once("<<")
            .map(|(_, rest)| rest.trim_start_matches(['-', ' ', '"', '\'', '\\']))
            .filter(|rest| rest.starts_with(char::is_alphabetic));
        end = word.map(|rest| {
            rest.chars()
                .take_while(|c| c.is_alphanumeric() || *c == '_')
                .collect()
        });
        true
    };
    line.lines()
        .filter(is_code)
        .map(|line| format!("{line}\n"))
        .collect()
}

/// Splits a line into simple commands. Each is a list of unquoted words that starts at its program.
fn commands(line: &str, depth: usize) -> Vec<Vec<String>> {
    let code = without_here_documents(line);
    let mut all = Vec::new();
    let mut words = Vec::new();
    let mut word = String::new();
    let mut chars = code.chars().peekable();
    let mut quote = None;
    let mut redirect = false;
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('\''), _) => word.push(c),
            (Some('"'), '\\') if chars.peek().is_some_and(|next| !"$`\"\\\n".contains(*next)) => {
                word.push(c)
            }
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
                word += if inner == "pwd" { "$PWD" } else { "$" };
            }
            (Some(_), _) => word.push(c),
            (None, '"' | '\'') => quote = Some(c),
            (None, '#') if word.is_empty() => {
                while chars.next_if(|next| *next != '\n').is_some() {}
            }
            (None, _) if c.is_whitespace() || ";&|()<>".contains(c) => {
                let finished = std::mem::take(&mut word);
                if !finished.is_empty() && !std::mem::take(&mut redirect) {
                    words.push(finished);
                }
                if c == '>' {
                    redirect = true;
                    chars.next_if_eq(&'&');
                } else if ";&|()\n".contains(c) {
                    all.push(from_program(std::mem::take(&mut words)));
                }
            }
            (None, _) => word.push(c),
        }
    }
    all.retain(|words| !words.is_empty());
    all
}

pub fn simple_commands(line: &str) -> Vec<Vec<String>> {
    commands(line, 0)
}

fn from_program(words: Vec<String>) -> Vec<String> {
    let mut with_value = "";
    let mut is_value = false;
    let mut has_lock_file = false;
    let is_prefix = |word: &String| {
        let is_number = word.starts_with(|c: char| c.is_ascii_digit())
            && word
                .trim_end_matches(['s', 'm', 'h', 'd'])
                .parse::<f64>()
                .is_ok();
        let was_value = std::mem::take(&mut is_value);
        if !was_value {
            is_value = is_in(with_value, word);
            let own = WITH_VALUE.iter().find(|(program, _)| program == word);
            with_value = own.map_or(with_value, |(_, options)| options);
        }
        let skipped = was_value
            || word.starts_with('-')
            || std::mem::replace(&mut has_lock_file, word == "flock");
        skipped || is_number || is_in(PREFIXES, word) || word.contains('=')
    };
    words.into_iter().skip_while(is_prefix).collect()
}

/// Returns the programs that a line needs. A bare name is to be looked up on PATH, and any other in
/// the working folder.
pub fn programs(line: &str) -> Vec<String> {
    // Give up on a `case` or a function, since patterns and function calls look like programs.
    if line.contains("case ") || line.contains("()") {
        return Vec::new();
    }
    let mut moved = false;
    let needed = commands(line, 0)
        .into_iter()
        .map(|mut words| words.swap_remove(0))
        .filter(|name| {
            moved |= name == "cd";
            !(is_in(BUILT_INS, name)
                || name.contains(['$', '*', '~'])
                || (moved && name.contains('/')))
        });
    needed.collect()
}

/// The files that a line may run, as the program or as an interpreter's script, relative to its
/// working folder.
pub fn scripts(line: &str) -> Vec<PathBuf> {
    scripts_within(line, 0)
}

fn expand(word: &str) -> PathBuf {
    let under = |names: &[&str]| {
        names
            .iter()
            .find_map(|name| Path::new(word).strip_prefix(name).ok())
    };
    let in_home =
        under(&["~", "$HOME", "${HOME}"]).and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    in_home.unwrap_or_else(|| under(&["$PWD", "${PWD}"]).unwrap_or(Path::new(word)).into())
}

fn scripts_within(line: &str, depth: usize) -> Vec<PathBuf> {
    let is_interpreter = |name: &str| {
        name == "."
            || is_in(
                INTERPRETERS,
                name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'),
            )
    };
    // The end of a subshell may undo a `cd`, so a script may be in any folder that the line has
    // visited.
    let mut found = Vec::new();
    let mut folders = vec![PathBuf::new()];
    for words in commands(line, depth) {
        let program = &words[0];
        let name = Path::new(program)
            .file_name()
            .map_or(program.into(), |name| name.to_string_lossy());
        let mut named = Vec::from_iter(program.contains('/').then(|| expand(program)));
        let is_operand = |pair: &&[String]| {
            !(pair[1].starts_with(['-', '+'])
                || is_in("run pipefail", &pair[1])
                || is_in(INTERPRETERS_WITH_VALUE, &pair[0])
                || is_interpreter(&pair[1]))
        };
        match words.windows(2).find(is_operand) {
            Some([_, folder]) if program == "cd" && folders.len() < 16 => {
                folders.push(folders[folders.len() - 1].join(expand(folder)))
            }
            Some(_) if !is_interpreter(&name) && !is_in("uv npx poetry", &name) => {}
            Some([flag, inner])
                if name.ends_with("sh")
                    && flag.starts_with('-')
                    && flag.ends_with('c')
                    && depth < 8 =>
            {
                named.extend(scripts_within(inner, depth + 1))
            }
            Some([flag, module]) if flag == "-m" => named
                .extend([".py", "/__main__.py"].map(|end| (module.replace('.', "/") + end).into())),
            Some([_, script]) => named.push(expand(script)),
            _ => {}
        }
        found.extend(
            folders
                .iter()
                .rev()
                .flat_map(|folder| named.iter().map(|path| folder.join(path))),
        );
    }
    found
}

/// Whether a line ends inside quotes.
pub fn has_open_quote(line: &str) -> bool {
    let mut quote = None;
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None | Some('"'), '\\') => drop(chars.next()),
            (None, '"' | '\'') => quote = Some(c),
            _ => quote = quote.filter(|open| *open != c),
        }
    }
    quote.is_some()
}

/// Whether a line mentions a variable outside its comments, other than to set it. No `$` is
/// required, since inline code, as after `python3 -c`, can read a variable without one.
pub fn reads_variable(line: &str, variable: &str) -> bool {
    if !line.contains(variable) {
        return false;
    }
    let code = without_comments(line);
    let is_of_a_name = |c: char| c.is_alphanumeric() || c == '_';
    code.match_indices(variable).any(|(at, _)| {
        let before = &code[..at];
        let after = &code[at + variable.len()..];
        let is_set = after.starts_with('=') && !after.starts_with("==") && !before.ends_with('$');
        !before.ends_with(is_of_a_name) && !after.starts_with(is_of_a_name) && !is_set
    })
}

fn without_comments(script: &str) -> String {
    let mut code = String::new();
    for line in script.lines() {
        let begins_comment = |at: &usize| {
            let before = &line[..*at];
            (before.is_empty() || before.ends_with(char::is_whitespace)) && !has_open_quote(before)
        };
        let comment = line
            .match_indices('#')
            .map(|(at, _)| at)
            .take(100)
            .find(begins_comment);
        code += &line[..comment.unwrap_or(line.len())];
        code.push('\n');
    }
    code
}

/// The arguments of each call of a program in the line.
pub fn calls_of(program: &str, line: &str) -> Vec<Vec<String>> {
    let arguments = |mut words: Vec<String>| (words[0] == program).then(|| words.split_off(1));
    commands(line, 0)
        .into_iter()
        .filter_map(arguments)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    #[test]
    fn a_variable_is_read_only_where_the_line_itself_names_it() {
        for (line, reads) in [
            ("apx send \"backup: $APX_STATUS\"", true),
            ("[ \"${APX_STATUS:-ok}\" = ok ] || page", true),
            ("echo \"# $APX_STATUS\"", true),
            (
                "python3 -c 'import os; print(os.environ[\"APX_STATUS\"])'",
                true,
            ),
            ("./reads-it.sh", false),
            ("rm -r data # whatever $APX_STATUS is", false),
            ("# $APX_STATUS\nrm -r data", false),
            ("APX_STATUS=ok ./report.sh", false),
            ("echo $APX_STATUS_PAGE $MY_APX_STATUS", false),
        ] {
            assert_eq!(super::reads_variable(line, "APX_STATUS"), reads, "{line}");
        }
    }

    #[test]
    fn a_script_is_found_however_it_is_named() {
        for line in [
            "A=1 ./s/d.py data.txt 2>&1 >out/log",
            "python3 -u -W ignore \"s/d.py\" in.csv | cat notes/x.md",
            "python3 -m s.d",
            "echo \"$(sh s/d.py)\"",
            "bash -euo pipefail -c 'node s/d.py'",
            "cd s && timeout -s KILL 5 ./d.py",
            "(cd sub && true); s/d.py",
            "flock -w 5 /tmp/lock \"${PWD}/s/d.py\"",
            "flock -n /tmp/lock s/d.py",
            "sudo -n -u ada nice -n 5 s/d.py",
            "sudo -E s/d.py",
            "cat <<'END'\n./not.sh\nEND\nuv run python s/d.py # ./not.sh",
        ] {
            let found: Vec<_> = super::scripts(line)
                .iter()
                .filter_map(|path| crate::text::glob::normal(path))
                .collect();
            assert!(
                found.contains(&PathBuf::from("s/d.py")),
                "{line}: {found:?}"
            );
            assert!(
                found
                    .iter()
                    .all(|path| path.extension().is_some_and(|end| end == "py")),
                "{line}: {found:?}"
            );
        }
        assert_eq!(
            super::scripts("2026/d.sh; ~/d.sh"),
            [
                "2026/d.sh".into(),
                std::env::home_dir().unwrap().join("d.sh")
            ]
        );
        assert_eq!(
            super::programs("if gh pr list | jq . > x; then echo $((1+2)); fi"),
            ["gh", "jq"]
        );
    }
}
