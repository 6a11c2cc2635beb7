//! Random chains of string functions, from a fixed seed.

use super::{denying, denying_in_cel, shown_alike};

const CHAINS: usize = 120;

/// `_` stands for the text so far. The shape of each result depends only on that of its input.
const JMESPATH: [&str; 13] = [
    "to_lower(_)",
    "to_upper(_)",
    "reverse(_)",
    "truncate(_, `5`)",
    "truncate(_, `1`)",
    "split(_, ':')[-1]",
    "split(_, '')[0]",
    "join(' ', split(_, ''))",
    "replace_all(_, '/', '\"')",
    "regex_replace_all('^(.)(.*)$', _, '$2-$1')",
    "to_string([_])",
    "keys(object_from_lists([_], ['a']))[0]",
    "base64_decode(base64_encode(_))",
];
const CEL: [&str; 11] = [
    "_.lowerAscii()",
    "_.upperAscii()",
    "_.charAt(0)",
    "_.split(':')[0]",
    "_.split('').join(' ')",
    "_.replace('/', '\"')",
    "('<' + _ + '>')",
    "strings.quote(_)",
    "'%s.'.format([_])",
    "{_: 1}.map(key, key)[0]",
    "string(bytes(_) + b'.')",
];

fn chain(random: &mut fastrand::Rng, start: &str, functions: &[&str]) -> String {
    (0..random.usize(1..=5)).fold(start.to_owned(), |text, _| {
        let (before, after) = functions[random.usize(..functions.len())].rsplit_once('_').unwrap();
        format!("{before}{text}{after}")
    })
}

#[tokio::test]
async fn no_chain_of_functions_shows_which_secret_it_started_from() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut policies = Vec::new();
    for number in 0..CHAINS {
        let [first, second] = [(); 2].map(|()| chain(&mut random, "pw", &JMESPATH));
        let last = ["not_null", "keys", "time_to_cron"][number % 3];
        let message = format!("is {{{{ {first} }}}}{{{{ {last}({second}) }}}}");
        policies.push(denying(&format!("j{number}"), &message));

        let [first, second] = [(); 2].map(|()| chain(&mut random, "variables.pw", &CEL));
        let last = ["string", "duration"][number % 2];
        let message = format!("'is ' + {first} + string({last}({second}))");
        policies.push(denying_in_cel(&format!("c{number}"), &message));
    }
    for shown in shown_alike(&policies, "/validate").await {
        assert!(shown.denial.contains("[redacted]"), "{}", shown.denial);
    }
}
