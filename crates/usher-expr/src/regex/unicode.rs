//! The Unicode names that `\p` takes, and set operations on classes.
//!
//! The tables are those of `regex_syntax`. It knows many more names than Go (`Latn`, `Alphabetic`,
//! `isL`), so the lists here decide which are accepted.

use std::sync::LazyLock;

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

const CATEGORIES: &str = "\
    Any ASCII Assigned C Cc Cf Cn Co Cs L LC Ll Lm Lo Lt Lu M Mc Me Mn N Nd Nl No P Pc Pd Pe Pf \
    Pi Po Ps S Sc Sk Sm So Z Zl Zp Zs Cased_Letter Close_Punctuation Combining_Mark \
    Connector_Punctuation Control Currency_Symbol Dash_Punctuation Decimal_Number Enclosing_Mark \
    Final_Punctuation Format Initial_Punctuation Letter Letter_Number Line_Separator \
    Lowercase_Letter Mark Math_Symbol Modifier_Letter Modifier_Symbol Nonspacing_Mark Number \
    Open_Punctuation Other Other_Letter Other_Number Other_Punctuation Other_Symbol \
    Paragraph_Separator Private_Use Punctuation Separator Space_Separator Spacing_Mark Surrogate \
    Symbol Titlecase_Letter Unassigned Uppercase_Letter cntrl digit punct";

const SCRIPTS: &str = "\
    Adlam Ahom Anatolian_Hieroglyphs Arabic Armenian Avestan Balinese Bamum Bassa_Vah Batak \
    Bengali Bhaiksuki Bopomofo Brahmi Braille Buginese Buhid Canadian_Aboriginal Carian \
    Caucasian_Albanian Chakma Cham Cherokee Chorasmian Common Coptic Cuneiform Cypriot \
    Cypro_Minoan Cyrillic Deseret Devanagari Dives_Akuru Dogra Duployan Egyptian_Hieroglyphs \
    Elbasan Elymaic Ethiopic Georgian Glagolitic Gothic Grantha Greek Gujarati Gunjala_Gondi \
    Gurmukhi Han Hangul Hanifi_Rohingya Hanunoo Hatran Hebrew Hiragana Imperial_Aramaic \
    Inherited Inscriptional_Pahlavi Inscriptional_Parthian Javanese Kaithi Kannada Katakana Kawi \
    Kayah_Li Kharoshthi Khitan_Small_Script Khmer Khojki Khudawadi Lao Latin Lepcha Limbu \
    Linear_A Linear_B Lisu Lycian Lydian Mahajani Makasar Malayalam Mandaic Manichaean Marchen \
    Masaram_Gondi Medefaidrin Meetei_Mayek Mende_Kikakui Meroitic_Cursive Meroitic_Hieroglyphs \
    Miao Modi Mongolian Mro Multani Myanmar Nabataean Nag_Mundari Nandinagari New_Tai_Lue Newa \
    Nko Nushu Nyiakeng_Puachue_Hmong Ogham Ol_Chiki Old_Hungarian Old_Italic Old_North_Arabian \
    Old_Permic Old_Persian Old_Sogdian Old_South_Arabian Old_Turkic Old_Uyghur Oriya Osage \
    Osmanya Pahawh_Hmong Palmyrene Pau_Cin_Hau Phags_Pa Phoenician Psalter_Pahlavi Rejang Runic \
    Samaritan Saurashtra Sharada Shavian Siddham SignWriting Sinhala Sogdian Sora_Sompeng \
    Soyombo Sundanese Syloti_Nagri Syriac Tagalog Tagbanwa Tai_Le Tai_Tham Tai_Viet Takri Tamil \
    Tangsa Tangut Telugu Thaana Thai Tibetan Tifinagh Tirhuta Toto Ugaritic Vai Vithkuqi Wancho \
    Warang_Citi Yezidi Yi Zanabazar_Square";

/// The category or script called `name`, ignoring case, spaces, hyphens and underscores.
pub(super) fn class(name: &str) -> Option<ClassUnicode> {
    let name: Vec<u8> = normalized(name).collect();
    let find = |names: &'static str| {
        names.split(' ').find(|known| normalized(known).eq(name.iter().copied()))
    };
    match find(CATEGORIES) {
        Some("Cs" | "Surrogate") => Some(ClassUnicode::empty()),
        Some(category) => table("gc", category),
        None => table("sc", find(SCRIPTS)?),
    }
}

fn normalized(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().filter(|byte| !b" -_".contains(byte)).map(|byte| byte.to_ascii_lowercase())
}

fn table(property: &str, value: &str) -> Option<ClassUnicode> {
    lookup(&format!(r"\p{{{property}={value}}}"))
}

/// `regex_syntax` gives out its tables only through its parser.
fn lookup(pattern: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(pattern).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(class)) => Some(class),
        // A class of one character, such as `Zl`, comes back as a literal.
        HirKind::Literal(literal) => {
            let chars = str::from_utf8(&literal.0).ok()?.chars();
            Some(ClassUnicode::new(chars.map(|c| ClassUnicodeRange::new(c, c))))
        }
        _ => None,
    }
}

/// Adds the other cases of each member, and returns how many members it had to look up.
pub(super) fn fold(class: &mut ClassUnicode) -> usize {
    static CASED: LazyLock<ClassUnicode> =
        LazyLock::new(|| lookup(r"\p{Cased}").unwrap_or_else(everything));

    // Folding visits every member, and a range can have a million that have no case.
    let mut cased = class.clone();
    cased.intersect(&CASED);
    let visited = cased.iter().map(ClassUnicodeRange::len).sum();
    cased.case_fold_simple();
    class.union(&cased);
    visited
}

/// `ClassUnicode::negate` invents members between ranges that meet across the surrogates.
pub(super) fn complement(class: &ClassUnicode) -> ClassUnicode {
    let mut others = everything();
    others.difference(class);
    others
}

fn everything() -> ClassUnicode {
    ClassUnicode::new([ClassUnicodeRange::new('\0', char::MAX)])
}
