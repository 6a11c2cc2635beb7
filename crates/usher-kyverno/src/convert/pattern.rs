//! Patterns and their anchors.

use serde_json::{Value as Json, json};
use usher_core::budget::Budget;
use usher_core::json::{Arena, OwnedJson};
use usher_expr::wildcard::has_wildcard;

use super::amounts::Amounts;
use super::cel::{
    Cel, EMPTY_LIST, EMPTY_MAP, FALSE, TRUE, all, any, choose, concatenation, literal,
};
use super::scope::Scope;
use super::types::Type;
use super::value::{Missing, Value};
use super::wildcard::{Glob, any_matches};
use super::{BY_HAND, Converted, CornerCase, refuse};
use crate::anchor::Anchor;
use crate::pattern::leaf::{Comparison, Leaf, Operator, Test};
use crate::variables::Tree;

/// A part of a pattern or of a patch, with the values of its variables.
#[expect(clippy::large_enum_variant, reason = "most parts are leaves")]
pub enum Part {
    Leaf(Value),
    List(Vec<Part>),
    Map(Vec<Member>),
}

/// One member of a map in a pattern or a patch.
pub struct Member {
    pub anchor: Anchor,
    /// Without the anchor.
    pub key: Cel,
    pub value: Part,
}

impl Part {
    pub fn has_anchor(&self, wanted: &dyn Fn(Anchor) -> bool) -> bool {
        match self {
            Self::Leaf(_) => false,
            Self::List(items) => items.iter().any(|it| it.has_anchor(wanted)),
            Self::Map(members) => {
                members.iter().any(|it| wanted(it.anchor) || it.value.has_anchor(wanted))
            }
        }
    }

    /// Whether each of its variables has a value.
    pub fn defined(&self) -> Cel {
        match self {
            Self::Leaf(value) => value.defined.clone(),
            Self::List(items) => all(items.iter().map(Self::defined)),
            Self::Map(members) => all(members.iter().map(|it| it.value.defined())),
        }
    }
}

/// What comparing a value with a pattern comes to.
#[derive(Clone)]
pub struct Verdict {
    pub fails: Cel,
    /// It counts only where it does not fail.
    pub skips: Cel,
}

impl Verdict {
    fn passing_if(condition: Cel) -> Self {
        Self { fails: !condition, skips: FALSE }
    }

    pub fn matches(self) -> Cel {
        !self.fails & !self.skips
    }

    fn choose(condition: &Cel, yes: Self, no: Self) -> Self {
        Self {
            fails: choose(condition.clone(), yes.fails, no.fails),
            skips: choose(condition.clone(), yes.skips, no.skips),
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        self.fails.flag().is_some()
            && self.fails == other.fails
            && (self.fails.is(true) || self.skips == other.skips)
    }
}

fn member_of(key: Cel, value: Part) -> Member {
    let mut pieces = key.clone().operands("+");
    let outline = String::from_iter(pieces.iter().map(|it| it.text().unwrap_or("a")));
    let (anchor, name) = Anchor::split(&outline);
    if anchor == Anchor::None {
        return Member { anchor, key, value };
    }
    let start = outline.trim_end().len() - name.len() - 1;
    if let Some(first) = pieces.first_mut() {
        *first = literal(first.text().and_then(|it| it.get(start..)).unwrap_or_default());
    }
    if let Some(last) = pieces.last_mut() {
        *last =
            literal(last.text().and_then(|it| it.trim_end().strip_suffix(')')).unwrap_or_default());
    }
    Member { anchor, key: concatenation(pieces), value }
}

impl Scope<'_> {
    pub fn part(&self, tree: &Tree) -> Converted<Part> {
        let of_json = |json| self.part(&Tree::Constant(OwnedJson::new(json)));
        Ok(match (tree, tree.constant()) {
            (Tree::List(items), _) => {
                Part::List(items.iter().map(|it| self.part(it)).collect::<Converted<_>>()?)
            }
            (Tree::Map(members), _) => {
                let members = members
                    .iter()
                    .map(|(key, value)| Ok(member_of(self.text(key)?.get, self.part(value)?)));
                Part::Map(members.collect::<Converted<_>>()?)
            }
            (_, Some(usher_core::json::Json::Array(items))) => {
                Part::List(items.iter().map(|it| of_json(*it)).collect::<Converted<_>>()?)
            }
            (_, Some(usher_core::json::Json::Object(members))) => {
                let members = members
                    .iter()
                    .map(|(key, value)| Ok(member_of(literal(*key), of_json(*value)?)));
                Part::Map(members.collect::<Converted<_>>()?)
            }
            _ => Part::Leaf(self.tree(tree)?),
        })
    }

    /// `value` fails where it is absent, unless the pattern is a single value that null matches.
    pub fn compare(&self, pattern: &Part, value: &Value) -> Converted<Verdict> {
        let absent = match pattern {
            Part::Leaf(leaf) if let Some(known) = leaf.known() => {
                literal(accepts(&known, &Json::Null))
            }
            Part::Leaf(leaf) if self.shared.spells(CornerCase::PatternText) => {
                leaf.present.clone() & leaf.as_text().equals(literal("0"))
            }
            _ => FALSE,
        };
        self.compare_or(pattern, value, Verdict::passing_if(absent))
    }

    /// `absent` is the verdict where there is no value. A default that gives the same needs no guard.
    fn compare_or(&self, pattern: &Part, value: &Value, absent: Verdict) -> Converted<Verdict> {
        if value.present.is(false) {
            return Ok(absent);
        }
        if !value.present.is(true) {
            for default in defaults(pattern, &value.of_type) {
                let stand_in =
                    if default.is_object() { Value::null() } else { Value::constant(&default) };
                if self.compare_present(pattern, &stand_in)?.is_same(&absent) {
                    return self.compare_present(
                        pattern,
                        &if default.is_object() {
                            value.clone()
                        } else {
                            value.or_constant(&default)
                        },
                    );
                }
            }
        }
        Ok(Verdict::choose(
            &value.present,
            self.compare_present(pattern, &value.assumed())?,
            absent,
        ))
    }

    /// An absent map counts as an empty one.
    fn compare_present(&self, pattern: &Part, value: &Value) -> Converted<Verdict> {
        let may_be = |fits: bool| fits || value.of_type.is_unknown();
        let item = Cel::item();
        let of_item = Value::new(item.clone(), value.of_type.item());
        let each = |quantifier, body| value.get.clone().over(quantifier, &item, body);
        Ok(match pattern {
            Part::Map(members) if may_be(value.of_type.is_map()) => {
                self.compare_map(members, value)?
            }
            Part::Leaf(_) if value.of_type.is_list() => {
                Verdict::passing_if(each("all", !self.compare(pattern, &of_item)?.fails))
            }
            Part::Leaf(leaf) => Verdict::passing_if(self.leaf(leaf, value)?),
            Part::List(items)
                if let (Some(first), true) = (items.first(), may_be(value.of_type.is_list())) =>
            {
                if matches!(first, Part::List(_)) {
                    return refuse("a pattern has a list of lists", BY_HAND);
                }
                let Verdict { fails, skips } = self.compare(first, &of_item)?;
                let has_items = value.get.clone().size().compare(">", literal(0));
                let skips = if skips.is(false) { skips } else { has_items & each("all", skips) };
                Verdict { fails: each("exists", fails), skips }
            }
            _ => Verdict::passing_if(FALSE),
        })
    }

    fn compare_map(&self, members: &[Member], map: &Value) -> Converted<Verdict> {
        let mut sorted = Vec::from_iter(members);
        let is_early = |it: &Member| {
            it.anchor == Anchor::Global || it.value.has_anchor(&|anchor| anchor != Anchor::None)
        };
        let may_skip = |it: &&Member| {
            matches!(it.anchor, Anchor::Condition | Anchor::Global)
                || it.value.has_anchor(&|it| matches!(it, Anchor::Condition | Anchor::Global))
        };
        // Where no member can skip the others, their order plays no part, and stays the author's.
        if sorted.iter().any(may_skip) {
            sorted.sort_by_cached_key(|it| (it.anchor == Anchor::Global, it.key.to_string()));
            sorted.reverse();
            sorted.sort_by_key(|it| (it.anchor != Anchor::Global, !is_early(it)));
        }
        let mut is_ruled_out = FALSE;
        let mut anchored = Vec::new();
        let mut others = Vec::new();
        for member in sorted {
            let verdict = self.compare_member(member, map)?;
            match member.anchor {
                Anchor::Condition => is_ruled_out = is_ruled_out | verdict.skips,
                Anchor::Equality | Anchor::Negation | Anchor::Existence => anchored.push(verdict),
                _ => others.push(verdict),
            }
        }
        let has_condition = members.iter().any(|it| it.anchor == Anchor::Condition);
        let all_skip = if has_condition || anchored.is_empty() {
            FALSE
        } else {
            all(anchored.iter().map(|it| it.skips.clone()))
        };
        let in_order = |later: Verdict, it: Verdict| Verdict {
            fails: it.fails | !it.skips.clone() & later.fails,
            skips: it.skips | later.skips,
        };
        let of_others = others.into_iter().rev().fold(Verdict::passing_if(TRUE), in_order);
        let fails =
            any(anchored.into_iter().map(|it| it.fails)) | !all_skip.clone() & of_others.fails;
        Ok(Verdict {
            fails: !is_ruled_out.clone() & fails,
            skips: is_ruled_out | all_skip | of_others.skips,
        })
    }

    fn compare_member(&self, member: &Member, map: &Value) -> Converted<Verdict> {
        let Some(key) = member
            .key
            .text()
            .filter(|it| has_wildcard(it) && !matches!(map.of_type, Type::Struct(_)))
        else {
            return self.compare_anchored(member, &map.member(&member.key, Missing::Null));
        };
        let item = Cel::item();
        let is_named = Glob::new(key).matches(item.clone());
        let of_value = self.compare_anchored(
            member,
            &Value::new(map.get.clone().at(item.clone(), false), map.of_type.item()),
        )?;
        let for_any = |test: Cel| map.or(EMPTY_MAP).over("exists", &item, is_named.clone() & test);
        let absent = self.compare_anchored(member, &Value::null())?;
        let has_none = !for_any(TRUE);
        Ok(Verdict {
            fails: has_none.clone() & absent.fails | for_any(of_value.fails),
            skips: has_none & absent.skips | for_any(of_value.skips),
        })
    }

    fn compare_anchored(
        &self,
        Member { anchor, value: pattern, .. }: &Member,
        value: &Value,
    ) -> Converted<Verdict> {
        let skipping_unless = |absent| {
            Ok(Verdict {
                fails: FALSE,
                skips: !self.compare_or(pattern, value, Verdict::passing_if(absent))?.matches(),
            })
        };
        match (anchor, pattern) {
            (Anchor::None, Part::Leaf(leaf)) if leaf.get.text() == Some("*") => {
                Ok(Verdict::passing_if(value.present.clone()))
            }
            (Anchor::None | Anchor::AddIfAbsent, _) => self.compare(pattern, value),
            (Anchor::Equality, _) => self.compare_or(pattern, value, Verdict::passing_if(TRUE)),
            (Anchor::Negation, _) => Ok(Verdict::passing_if(!value.present.clone())),
            (Anchor::Condition, _) => skipping_unless(FALSE),
            (Anchor::Global, _) => skipping_unless(TRUE),
            (Anchor::Existence, Part::List(patterns)) => {
                let item = Cel::item();
                let of_item = Value::new(item.clone(), value.of_type.item());
                let is_met = |it| {
                    Ok(value.get.clone().over(
                        "exists",
                        &item,
                        self.compare(it, &of_item)?.matches(),
                    ))
                };
                Ok(Verdict::passing_if(
                    !value.present.clone()
                        | all(patterns.iter().map(is_met).collect::<Converted<Vec<_>>>()?),
                ))
            }
            (Anchor::Existence, _) => refuse("an existence anchor has no list", "Give it a list."),
        }
    }

    /// Whether a present `value` matches a single value of a pattern.
    pub fn leaf(&self, pattern: &Value, value: &Value) -> Converted<Cel> {
        let Some(constant) = pattern.known() else { return self.computed_leaf(pattern, value) };
        let is = |json: Json| value.get.clone().equals(literal(json));
        Ok(match (&constant, &value.of_type, value.known()) {
            (_, _, Some(known)) => literal(accepts(&constant, &known)),
            (_, of_type, _) if of_type.is_map() => FALSE,
            (_, Type::Bool, _) => choose(
                value.get.clone(),
                literal(accepts(&constant, &true.into())),
                literal(accepts(&constant, &false.into())),
            ),
            (Json::String(text), Type::Text(_) | Type::Unknown, _)
                if self.shared.spells(CornerCase::PatternText)
                    && text.contains(['|', '&', '<', '>', '!']) =>
            {
                text_leaf(text, value) | is(constant.clone())
            }
            (Json::String(text), ..) => text_leaf(text, value),
            (Json::Null, Type::Unknown | Type::IntOrText, _) => {
                is(false.into()) | is("".into()) | is(0.into())
            }
            (Json::Null, Type::Int, _) => is(0.into()),
            (Json::Null, ..) => is("".into()),
            (Json::Number(_), Type::Int | Type::Float, _) | (Json::Bool(_), Type::Unknown, _) => {
                is(constant)
            }
            (Json::Number(number), ..) => value.as_text().equals(literal(number.to_string())),
            _ => FALSE,
        })
    }

    fn computed_leaf(&self, pattern: &Value, value: &Value) -> Converted<Cel> {
        let pattern = &pattern.required();
        let mut pieces = pattern.get.clone().operands("+");
        if pattern.otherwise.is_some()
            || pieces.iter().filter_map(Cel::text).any(|it| it.contains(['|', '&']))
        {
            return refuse("a pattern joins variables with | or &", BY_HAND);
        }
        if value.present.is(false) {
            return Ok(FALSE);
        }
        let start = pieces.first().and_then(Cel::text).unwrap_or_default().to_owned();
        let (operator, operand) = match Operator::split(&start) {
            Some((operator, rest)) => {
                pieces.splice(..1, [literal(rest.trim_start())]);
                (operator, Value::text(concatenation(pieces)))
            }
            None => (Operator::Equal, pattern.clone()),
        };
        if !matches!(operator, Operator::Equal | Operator::NotEqual)
            || matches!(value.of_type, Type::Quantity)
        {
            return Ok(Amounts::new(value, &operand).hold(operator));
        }
        let is_same = if value.of_type.is_like(&operand.of_type) && !value.of_type.is_text() {
            value.get.clone().equals(operand.get)
        } else {
            Glob::of(&operand, self.is_pattern(&operand)).matches(value.as_text())
        };
        Ok(if operator == Operator::Equal { is_same } else { !is_same })
    }
}

/// Whether a single value of a pattern matches `value`.
fn accepts(pattern: &Json, value: &Json) -> bool {
    let arena = &Arena::new();
    let [pattern, value] = [pattern, value].map(|it| usher_core::json::Json::view(arena, it));
    Leaf::new(pattern).matches(value, &Budget::offline()) == Ok(true)
}

/// The values that may stand for an absent one of this type.
fn defaults(pattern: &Part, of_type: &Type) -> Vec<Json> {
    match (pattern, of_type) {
        (Part::Map(_), _) if of_type.is_map() || of_type.is_unknown() => vec![json!({})],
        (Part::List(_), _) | (_, Type::List(_)) => Vec::from_iter(EMPTY_LIST.constant()),
        (Part::Leaf(leaf), _) if leaf.known().is_none() => Vec::new(),
        (_, Type::Bool) => vec![json!(false), json!(true)],
        (_, Type::Int) => vec![json!(0)],
        (Part::Leaf(leaf), Type::Unknown) if leaf.get.flag().is_some() => {
            vec![json!(false), json!(true)]
        }
        (Part::Leaf(_), Type::Text(_) | Type::Unknown) => vec![json!("")],
        (Part::Leaf(leaf), Type::Quantity) if leaf.get.text().is_some_and(has_wildcard) => {
            vec![json!("")]
        }
        _ => Vec::new(),
    }
}

fn text_leaf(text: &str, value: &Value) -> Cel {
    let Leaf::Text { alternatives, .. } = Leaf::new(usher_core::json::Json::String(text)) else {
        return FALSE;
    };
    let word = |test: &Test, wanted: Operator| match test {
        Test::Compare(it)
            if it.operator == wanted && it.quantity.is_none() && it.duration.is_none() =>
        {
            Some(Glob::new(&it.text))
        }
        _ => None,
    };
    let mut words = Vec::new();
    let mut others = Vec::new();
    for tests in &alternatives {
        let excluded: Option<Vec<_>> =
            tests.iter().map(|it| word(it, Operator::NotEqual)).collect();
        match (&tests[..], excluded) {
            ([only], _) if let Some(glob) = word(only, Operator::Equal) => words.push(glob),
            (_, Some(globs)) => others.push(!any_matches(&globs, &value.as_text())),
            _ => others.push(all(tests.iter().map(|it| leaf_test(it, value)))),
        }
    }
    // A number is never empty.
    if value.of_type.is_number() && ["?*", "*?", "*"].contains(&text) {
        return TRUE;
    }
    any_matches(&words, &value.as_text()) | any(others)
}

/// Whether a present `value` passes one comparison or range.
pub fn leaf_test(test: &Test, value: &Value) -> Cel {
    match test {
        Test::Compare(comparison) => holds(comparison, value),
        Test::Within(low, high) => holds(low, value) & holds(high, value),
        Test::Outside(below, above) => holds(below, value) | holds(above, value),
    }
}

fn holds(comparison: &Comparison, value: &Value) -> Cel {
    let Comparison { operator, text, duration, quantity, .. } = comparison;
    let as_text = Glob::new(text).matches(value.as_text());
    let operand = Value::constant(&json!(text));
    match operator {
        Operator::Equal if duration.is_none() && quantity.is_none() => as_text,
        Operator::NotEqual if duration.is_none() && quantity.is_none() => !as_text,
        Operator::NotEqual => !Amounts::new(value, &operand).hold(Operator::Equal),
        _ => Amounts::new(value, &operand).hold(*operator),
    }
}
