//! JAAS login files: `Name { module.Class required key=value key="value"; };`.

use anyhow::{Context, anyhow, ensure};
use indexmap::IndexMap;
use nom::branch::alt;
use nom::bytes::complete::{tag, take_till, take_until, take_while1};
use nom::character::complete::{anychar, char, multispace1, satisfy};
use nom::combinator::{cut, recognize, verify};
use nom::multi::{many0, many0_count};
use nom::sequence::{delimited, preceded, separated_pair, terminated};
use nom::{IResult, Parser};

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// There is no `Debug`, since the options hold passwords.
pub struct LoginModule {
    pub class: String,
    pub options: IndexMap<String, String>,
}

pub type Sections = IndexMap<String, Vec<LoginModule>>;

impl LoginModule {
    /// Replaces each `${name}` in its values.
    pub fn expanded(&self, property: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        let (class, mut options) = (self.class.clone(), IndexMap::new());
        for (key, value) in &self.options {
            let (mut rest, mut whole) = (value.as_str(), String::new());
            while let Some((before, after)) = rest.split_once("${")
                && let Some((name, after)) = after.split_once('}')
            {
                let found = property(name);
                whole += before;
                whole += &found
                    .with_context(|| format!("{key:?} names a ${{property}} that no -D sets"))?;
                rest = after;
            }
            options.insert(key.clone(), whole + rest);
        }
        Ok(Self { class, options })
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub fn is_on(&self, name: &str) -> bool {
        (self.option(name)).is_some_and(|it| it.eq_ignore_ascii_case("true"))
    }
}

/// An error names a line, and quotes nothing from it.
pub fn parse(file: &[u8]) -> anyhow::Result<Sections> {
    let (text, ..) = encoding_rs::UTF_8.decode(file);
    let (mut rest, mut sections) = (skip_blanks(&text), Sections::new());
    while !rest.is_empty() {
        let line_of = |at: &str| {
            text[..text.len() - skip_blanks(at).len()]
                .matches('\n')
                .count()
                + 1
        };
        let (after, (name, modules)) = section(rest).map_err(|fault| {
            let line = line_of(match fault {
                nom::Err::Error(it) | nom::Err::Failure(it) => it.input,
                nom::Err::Incomplete(_) => rest,
            });
            anyhow!("line {line} does not fit `Name {{ module required key=\"value\"; }};`")
        })?;
        let is_new = sections.insert(name, modules).is_none();
        ensure!(is_new, "line {} repeats a section", line_of(rest));
        rest = skip_blanks(after);
    }
    Ok(sections)
}

fn section(input: &str) -> IResult<&str, (String, Vec<LoginModule>)> {
    let modules = delimited(mark('{'), many0(module), (mark('}'), mark(';')));
    (text, modules).parse(input)
}

fn module(input: &str) -> IResult<&str, LoginModule> {
    let is_flag = |word: &str| FLAGS.iter().any(|it| it.eq_ignore_ascii_case(word));
    let options = many0(separated_pair(text, cut(mark('=')), cut(text)));
    let rest = preceded(verify(text, is_flag), terminated(options, mark(';')));
    let module = |(class, options)| LoginModule {
        class,
        options: IndexMap::from_iter(options),
    };
    (text, cut(rest)).map(module).parse(input)
}

fn text(input: &str) -> IResult<&str, String> {
    let word = take_while1(|it: char| it.is_alphanumeric() || "$_-*.".contains(it));
    alt((word.map(str::to_owned), quoted('"'), quoted('\''))).parse(skip_blanks(input))
}

fn quoted(quote: char) -> impl Fn(&str) -> IResult<&str, String> {
    move |input| {
        let escaped = preceded(char('\\'), anychar).map(|it| match it {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            other => other,
        });
        let plain = satisfy(|it| ![quote, '\\', '\n', '\r'].contains(&it));
        let content = many0(alt((escaped, plain))).map(String::from_iter);
        delimited(char(quote), content, cut(char(quote))).parse(input)
    }
}

fn mark(mark: char) -> impl Fn(&str) -> IResult<&str, char> {
    move |input| char(mark).parse(skip_blanks(input))
}

fn skip_blanks(input: &str) -> &str {
    let line_comment = recognize((tag("//"), take_till(|it| it == '\n' || it == '\r')));
    let block_comment = recognize((tag("/*"), take_until("*/"), tag("*/")));
    let skipped: IResult<_, _> =
        many0_count(alt((multispace1, line_comment, block_comment))).parse(input);
    skipped.map_or(input, |(rest, _)| rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "// Ours\nServer {\n  a.Module REQUIRED /* two\n users */\n  \
        user_ann=\"a \\\"b\\\" //c\"\n  \"user_b@x\" = two;\n};\nClient { b.Module optional; };\n";

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        for text in [
            FILE,
            &FILE.replace('\n', "\r\n"),
            &format!("\u{feff}{FILE}"),
        ] {
            let sections = parse(text.as_bytes()).unwrap();
            let server = &sections["Server"][0];
            assert_eq!(server.class, "a.Module");
            assert_eq!(server.option("user_ann"), Some("a \"b\" //c"));
            assert_eq!(server.option("user_b@x"), Some("two"));
            assert!(sections["Client"][0].options.is_empty());
        }
    }

    #[test]
    fn a_fault_is_given_by_its_line_alone() {
        for (from, to, expected) in [
            ("two;", "two", "line 7 does not"),
            ("//c\"", "//c", "line 6 does not"),
            ("REQUIRED", "needed", "line 3 does not"),
            ("Client", "Server", "line 8 repeats"),
        ] {
            let fault = parse(FILE.replace(from, to).as_bytes()).err().unwrap();
            assert!(fault.to_string().starts_with(expected), "{fault}");
        }
    }
}
