//! The extensions and libraries of Kyverno that need no lookup.

use super::{run, table};
use crate::cel::Flavor;

#[test]
fn extensions() {
    table(
        Flavor::Kyverno,
        r#"
        cel.bind(x, object.one + 1, x * x) => 4
        object.one.orValue(2) => 1
        math.greatest(1, 2.5, 2u) => 2.5
        math.least([]) => math.@min(list) argument must not be empty
        math.round(3.14159, 2) => 3.14
        math.bitShiftLeft(1, -1) => math.bitShiftLeft() negative offset: -1
        string(base64.decode('aGk')) + base64.encode(b'hi') => "hiaGk="
        base64.decode('a!') => illegal base64 data at input byte 1
        regex.replace('a-b c-d', r'(\w)-(\w)', r'\2\\\1', 1) => "b\\a c-d"
        regex.replace('a', 'a', r'\1') => replacement string references group 1 but regex has only 0 group(s)
        regex.extractAll('id:1 id: id:2', r'id:(\d*)') => ["1","2"]
        regex.extract('ab', '(a)(b)') => regular expression has more than one capturing group: "(a)(b)"
        regex.extract('a', '(').hasValue() || true => true
    "#,
    );
}

#[test]
fn libraries() {
    table(
        Flavor::Kyverno,
        r#"
        parseServiceAccount('system:serviceaccount:a:b') => {"Name":"b","Namespace":"a"}
        user.parseServiceAccount('dev').Name => ""
        md5('a') == hash.md5('a') && sha1('a').size() == 40 && sha256('').startsWith('e3b0c442') => true
        json.unmarshal('{"a": [1]}').a[0] + 0.5 => 1.5
        json.unmarshal('') => unexpected end of JSON input
        json.marshal({'b': '<', 'a': ''}) => "{\"a\":\"\",\"b\":\"\\u003c\"}"
        yaml.parse('a: [x]') => {"a":["x"]}
        gzip.decompress(gzip.compress(object.text)) => "héllo"
        gzip.decompress(b'not gzip at all') => gzip: invalid gzip header
        random().matches('^[0-9a-z]{8}$') && random('[a-f]{32}') != random.random('[a-f]{32}') => true
        time.now() > timestamp('2020-01-01T00:00:00Z') => true
        time.toCron(time.truncate(timestamp('2024-02-29T13:47:00Z'), duration('30m'))) => "30 13 29 2 4"
        listObjToMap([{'k': 'a'}, {'k': 'b'}], [{'v': 1}, {'w': 2}], 'k', 'v') => {"a":1,"b":null}
        listObjToMap([{'k': 'a'}], [], 'k', 'v') => listObjToMap must take lists of equal length. list1: 1, list2: 0
        x509.decode('') => failed to decode PEM block
        globalContext.Get('a') => there is no global context here
    "#,
    );
    let source =
        format!("x509.decode('''{}''').PublicKey.E", include_str!("../../x509/example.pem"));
    assert_eq!(run(Flavor::Kyverno, None, &source).0, "65537");
}

#[test]
fn images() {
    table(Flavor::Kyverno, &r#"
        [image('nginx')].map(i, [i.registry(), i.repository(), i.tag()]) => [["index.docker.io","library/nginx","latest"]]
        [image('localhost:5000/a/b:1')].map(i, [i.registry(), i.repository(), i.identifier()]) => [["localhost:5000","a/b","1"]]
        [parseImageReference('r.io/ab:1@DIGEST')].map(i, [i.tag(), i.identifier()]) => [["","DIGEST"]]
        ['a', 'Nginx', 'nginx:', 'nginx@sha256:12', 'r.io:x/ab', ''].exists(text, isImage(text)) => false
        image('a b') => could not parse reference: a b
        image.GetMetadata('nginx').config => there is no registry to ask here
        ['nginx'].all(image, image.getMetadata(image) != null) => there is no registry to ask here
    "#.replace("DIGEST", &format!("sha256:{}", "0a".repeat(32))));
}
