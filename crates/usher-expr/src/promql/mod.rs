//! Tells whether a query has PromQL's syntax and calls functions that exist. The types and the
//! number of arguments are not checked, so operators need no precedence here.

mod lexer;

use usher_core::budget::{Budget, Halt};
use usher_core::spec::nearest;
use usher_core::text::shorten;

use self::lexer::{Class, Token};

const MAX_DEPTH: usize = 250;
const STEPS_PER_BYTE: usize = 20;

const OPERATORS: &str = "+ - * / % ^ == != < <= > >= and or unless atan2";
const AGGREGATIONS: &str = "avg bottomk count count_values group limit_ratio limitk max min \
    quantile stddev stdvar sum topk";
const FUNCTIONS: &str = "abs absent absent_over_time acos acosh asin asinh atan atanh \
    avg_over_time ceil changes clamp clamp_max clamp_min cos cosh count_over_time day_of_month \
    day_of_week day_of_year days_in_month deg delta deriv double_exponential_smoothing exp floor \
    histogram_avg histogram_count histogram_fraction histogram_quantile histogram_stddev \
    histogram_stdvar histogram_sum holt_winters hour idelta increase irate label_join \
    label_replace last_over_time ln log10 log2 mad_over_time max_over_time min_over_time minute \
    month pi predict_linear present_over_time quantile_over_time rad rate resets round scalar sgn \
    sin sinh sort sort_by_label sort_by_label_desc sort_desc sqrt stddev_over_time \
    stdvar_over_time sum_over_time tan tanh time timestamp vector year";

type Parsed = Result<(), String>;

/// The inner error says why the query does not parse.
pub fn check(query: &str, budget: &Budget<'_>) -> Result<Parsed, Halt> {
    budget.charge(query.len().saturating_mul(STEPS_PER_BYTE))?;
    Ok(lexer::tokens(query).and_then(|tokens| {
        let mut parser = Parser { rest: &tokens, depth: 0 };
        parser.expression()?;
        parser.class(Class::End, "an operator")
    }))
}

struct Parser<'a> {
    rest: &'a [Token<'a>],
    depth: usize,
}

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Token<'a> {
        self.rest.first().copied().unwrap_or((Class::End, ""))
    }

    fn advance_if(&mut self, wanted: bool) -> bool {
        self.rest = self.rest.get(usize::from(wanted)..).unwrap_or_default();
        wanted
    }

    /// Takes the next token if it is one of `words`.
    fn eat(&mut self, words: &str) -> bool {
        self.advance_if(is_among(words, self.peek().1))
    }

    fn unexpected(&self, expected: &str) -> Parsed {
        Err(match self.peek() {
            (Class::End, _) => format!("unexpected end of input, expected {expected}"),
            (_, text) => format!("unexpected {:?}, expected {expected}", shorten(text, 40)),
        })
    }

    fn expect(&mut self, words: &str) -> Parsed {
        if self.eat(words) { Ok(()) } else { self.unexpected(&words.replace(' ', " or ")) }
    }

    fn class(&mut self, class: Class, expected: &str) -> Parsed {
        if self.advance_if(self.peek().0 == class) { Ok(()) } else { self.unexpected(expected) }
    }

    /// Items between commas, and the symbol that closes them.
    fn list(&mut self, end: &str, item: fn(&mut Self) -> Parsed) -> Parsed {
        while !self.eat(end) {
            item(self)?;
            if !self.eat(",") {
                return self.expect(end);
            }
        }
        Ok(())
    }

    fn labels(&mut self) -> Parsed {
        self.expect("(")?;
        self.list(")", |parser| parser.class(Class::Word, "a label"))
    }

    fn matcher(&mut self) -> Parsed {
        self.class(Class::Word, "a label")?;
        self.expect("= != =~ !~")?;
        self.class(Class::String, "a string")
    }

    fn expression(&mut self) -> Parsed {
        if self.depth == MAX_DEPTH {
            return Err(format!("it is past the limit of {MAX_DEPTH} levels"));
        }
        self.depth += 1;
        self.operand()?;
        while self.eat(OPERATORS) {
            self.eat("bool");
            if self.eat("on ignoring") {
                self.labels()?;
                if self.eat("group_left group_right") && self.peek().1 == "(" {
                    self.labels()?;
                }
            }
            self.operand()?;
        }
        self.depth -= 1;
        Ok(())
    }

    fn operand(&mut self) -> Parsed {
        while self.eat("+ -") {}
        let (class, text) = self.peek();
        if self.eat("(") {
            self.expression()?;
            self.expect(")")?;
        } else if self.eat("{") {
            self.list("}", Self::matcher)?;
        } else if self.advance_if(class == Class::Word) {
            self.after_name(text)?;
        } else if !self.advance_if(matches!(class, Class::Number | Class::String)) {
            return self.unexpected("an expression");
        }
        self.modifiers()
    }

    fn after_name(&mut self, name: &str) -> Parsed {
        let aggregates = is_among(AGGREGATIONS, name);
        let is_grouped = aggregates && self.eat("by without");
        if is_grouped {
            self.labels()?;
        } else if self.peek().1 != "(" {
            return if self.eat("{") { self.list("}", Self::matcher) } else { Ok(()) };
        } else if !aggregates && !FUNCTIONS.split(' ').any(|known| known == name) {
            let near = nearest(name, FUNCTIONS.split(' ').chain(AGGREGATIONS.split(' ')));
            let hint = near.map_or(String::new(), |near| format!("; did you mean {near}?"));
            return Err(format!("unknown function with name {:?}{hint}", shorten(name, 40)));
        }
        self.expect("(")?;
        self.list(")", Self::expression)?;
        if aggregates && !is_grouped && self.eat("by without") { self.labels() } else { Ok(()) }
    }

    /// Ranges, subqueries, `offset` and `@`.
    fn modifiers(&mut self) -> Parsed {
        loop {
            if self.eat("[") {
                self.class(Class::Duration, "a duration")?;
                if self.eat(":") {
                    self.advance_if(self.peek().0 == Class::Duration);
                }
                self.expect("]")?;
            } else if self.eat("offset") {
                self.eat("-");
                self.class(Class::Duration, "a duration")?;
            } else if !self.eat("@") {
                return Ok(());
            } else if self.eat("start end") {
                self.expect("(").and_then(|()| self.expect(")"))?;
            } else {
                self.eat("+ -");
                self.class(Class::Number, "a timestamp")?;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(query: &str) -> Parsed {
        check(query, &Budget::offline()).unwrap()
    }

    #[test]
    fn sound_queries_parse() {
        for query in [
            "up",
            r#"sum by (a, b,) (rate(job:hits{code=~"5..", a!='\'',}[1h30m] offset -5m)) / 1e-3"#,
            "SUM(a) without (b) > bool on (c) group_left (d) -{e=`\\.`} # why",
            "max_over_time((a unless b)[10m:] @ end()) ^ .5 + time() - min_over_time(a[5m:30s] @ 1)",
        ] {
            assert_eq!(parse(query), Ok(()), "{query}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (query, message) in [
            ("", "unexpected end of input, expected an expression"),
            ("sum((", "unexpected end of input, expected an expression"),
            ("a b", "unexpected \"b\", expected an operator"),
            ("a{b=c}", "unexpected \"c\", expected a string"),
            ("a[5]", "unexpected \"5\", expected a duration"),
            ("a[5s1m]", "bad number or duration syntax: \"5s1m\""),
            ("rtae(a[1m])", "unknown function with name \"rtae\"; did you mean rate?"),
            (r#"a{b="\."}"#, "unknown escape sequence \\."),
            ("a{b='é}", "unterminated quoted string"),
            (&"(".repeat(100_000), "it is past the limit of 250 levels"),
        ] {
            assert_eq!(parse(query), Err(message.to_owned()));
        }
    }
}
