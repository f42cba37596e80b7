//! Plays a scene: a source file whose comments give the commands to run and what they must print.
//!
//! `tests/README.md` describes the format.

use super::{CLI, Finish, LIBRARY, Outcome, Scratch, repository};
use fancy_regex::Regex;
use std::path::Path;
use std::{env, fs};

/// One `$ command`, with the rules on the indented lines below it.
struct Step<'a> {
    command: &'a str,
    /// `None` accepts any status but 0.
    status: Option<i32>,
    times: u32,
    output: Vec<OutputRule<'a>>,
}

enum OutputRule<'a> {
    Has(&'a str),
    Lacks(&'a str),
    MaxLines(usize),
    /// The count in the gate's last line.
    Findings(u64),
}

/// Runs each step in order, in one scratch folder. The error describes the first that is wrong.
pub fn play(source: &Path) -> Result<(), String> {
    let text = fs::read_to_string(source).map_err(|error| error.to_string())?;
    let steps = parse(&text)?;
    let (scratch, name) = (Scratch::new(), source.file_name().unwrap());
    scratch.write(name, &text);
    let inherited = env::var_os("PATH").unwrap_or_default();
    let cli_folder = Path::new(CLI).parent().unwrap().to_owned();
    let path = env::join_paths([cli_folder].into_iter().chain(env::split_paths(&inherited)));
    for step in &steps {
        for _ in 0..step.times {
            let outcome = scratch
                .command("bash")
                .args(["-c", &format!("exec 2>&1\n{}", step.command)])
                .env("PATH", path.as_ref().unwrap())
                .env("SOURCE", name)
                .env("SHIM", LIBRARY)
                .env("INCLUDE", repository().join("shim/include"))
                .env("LIB", repository().join("tests/scenes/lib"))
                .env("PYTHON", env::var_os("PYTHON").unwrap_or("python3".into()))
                .env("PYTHONPATH", repository().join("python"))
                .env("PYTHONDONTWRITEBYTECODE", "1")
                // There the gate would add its annotations to the output.
                .env_remove("GITHUB_ACTIONS")
                .finish();
            let with_output = |fault| format!("{fault}\n$ {}\n{}", step.command, outcome.stdout);
            step.judge(&outcome).map_err(with_output)?;
        }
    }
    Ok(())
}

fn parse(text: &str) -> Result<Vec<Step<'_>>, String> {
    let (mut steps, mut is_in_step) = (Vec::<Step<'_>>::new(), false);
    for (line, number) in text.lines().zip(1..) {
        let comment = line.strip_prefix("//").or(line.strip_prefix('#'));
        let comment = comment.unwrap_or_default();
        let rule = comment.strip_prefix("   ");
        let rule = rule.filter(|rule| rule.starts_with(|first: char| !first.is_whitespace()));
        if let Some(command) = comment.strip_prefix(" $ ") {
            steps.push(Step {
                command,
                status: Some(0),
                times: 1,
                output: Vec::new(),
            });
            is_in_step = true;
        } else if let Some((rule, step)) = rule.zip(steps.last_mut()).filter(|_| is_in_step) {
            // A rule that is misspelt must not pass unnoticed.
            step.add_rule(rule)
                .ok_or(format!("line {number}: `{rule}` is not a rule"))?;
        } else {
            is_in_step = false;
        }
    }
    match steps.is_empty() {
        true => Err("it has no command".to_owned()),
        false => Ok(steps),
    }
}

impl<'a> Step<'a> {
    fn add_rule(&mut self, rule: &'a str) -> Option<()> {
        match rule.split_once(' ')? {
            ("status", "fails") => self.status = None,
            ("status", number) => self.status = Some(number.parse().ok()?),
            ("times", number) => self.times = number.parse().ok().filter(|&times| times > 0)?,
            ("has", pattern) => self.output.push(OutputRule::Has(pattern)),
            ("lacks", pattern) => self.output.push(OutputRule::Lacks(pattern)),
            ("lines", number) => self.output.push(OutputRule::MaxLines(number.parse().ok()?)),
            ("findings", number) => self.output.push(OutputRule::Findings(number.parse().ok()?)),
            _ => return None,
        }
        Some(())
    }

    fn judge(&self, Outcome { status, stdout, .. }: &Outcome) -> Result<(), String> {
        match self.status {
            None if status.success() => Err("it succeeded, and should have failed".to_owned()),
            Some(code) if status.code() != Some(code) => Err(format!("{status}, and not {code}")),
            _ => self.output.iter().try_for_each(|rule| rule.judge(stdout)),
        }
    }
}

impl OutputRule<'_> {
    fn judge(&self, output: &str) -> Result<(), String> {
        let lines = output.matches('\n').count();
        match *self {
            Self::Has(pattern) if !is_match(pattern, output)? => {
                Err(format!("nothing matches `{pattern}`"))
            }
            Self::Lacks(pattern) if is_match(pattern, output)? => {
                Err(format!("something matches `{pattern}`"))
            }
            Self::MaxLines(most) if lines > most => {
                Err(format!("{lines} lines, and not at most {most}"))
            }
            Self::Findings(count) if failing_findings(output) != Some(count) => {
                Err(format!("the gate did not fail with {count} findings"))
            }
            _ => Ok(()),
        }
    }
}

/// `^` and `$` match at each line.
fn is_match(pattern: &str, text: &str) -> Result<bool, String> {
    let found = Regex::new(&format!("(?m){pattern}")).and_then(|regex| regex.is_match(text));
    found.map_err(|error| format!("`{pattern}`: {error}"))
}

fn failing_findings(output: &str) -> Option<u64> {
    let mut rests = output.split("FAILED: ").skip(1);
    rests.find_map(|rest| rest.split_once(" finding")?.0.replace(',', "").parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn play_text(text: &str) -> Result<(), String> {
        let scratch = Scratch::new();
        play(&scratch.write("scene.c", text))
    }

    #[test]
    fn a_scene_whose_rules_all_hold_passes() {
        let scene = "\
// $ echo one; echo two >&2; echo 'FAILED: 1,200 findings'; exit 3
//   status 3
//   has ^one\\ntwo$
//   lacks one(?!$)
//   lines 3
//   findings 1200
//
//   An indented comment that follows no command is no rule.
# $ echo x >> runs; false
#   status fails
#   times 3
// $ test $(wc -l < runs) = 3 -a -f $SOURCE -a -f $SHIM -a -f $INCLUDE/leakshim.h
// $ report-cli --version
";
        assert_eq!(play_text(scene), Ok(()));
    }

    #[test]
    fn each_rule_can_fail() {
        for (scene, fault) in [
            ("int main() {}", "no command"),
            ("# $ false", "and not 0"),
            ("# $ true\n# $ exit 2\n#   status 1", "and not 1"),
            ("# $ true\n#   status fails", "should have failed"),
            ("# $ echo a\n#   has b", "nothing matches"),
            ("# $ echo a >&2\n#   lacks a", "something matches"),
            ("# $ echo a\n#   lacks (", "`(`: "),
            ("# $ seq 3\n#   lines 2", "3 lines"),
            (
                "# $ echo FAILED: 2 findings\n#   findings 1",
                "with 1 findings",
            ),
            (
                "# $ echo PASSED: 0 findings\n#   findings 0",
                "with 0 findings",
            ),
            ("# $ mkdir once\n#   times 2", "and not 0"),
            ("# $ true\n#   hass a", "line 2: `hass a` is not a rule"),
        ] {
            let error = play_text(scene).expect_err(scene);
            assert!(error.contains(fault), "{scene}\n{error}");
        }
    }
}
