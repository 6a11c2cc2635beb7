//! The language and Kubernetes' libraries. `tests/fixtures/cel-language.txt` has many more
//! expressions, which a real API server judges.

use super::table;
use crate::cel::{Environment, Flavor, Program};

#[test]
fn operators_and_macros() {
    table(
        Flavor::Kubernetes,
        r#"
        9223372036854775807 + object.one => integer overflow
        0u - 1u => unsigned integer overflow
        object.one / 0 => division by zero
        object.one == 1.0 && object.half < 1u => true
        object.none + 1 => no such overload: _+_
        object.one + object.half => no such overload
        object.missing => no such key: missing
        object.list[3] => index out of bounds: 3
        object.missing || true => true
        [0, 1].all(x, 1 / x > 1) => false
        object.list.map(x, x > 1, x * 2) => [6,4]
        object.list.transformMapEntry(i, x, {'k': x}) => insert failed: key k already exists
        object.?missing.deeper.orValue('none') => "none"
        [?object.?missing, ?optional.ofNonZeroValue(object.one)] => [1]
        ['a'].all(ip, ip.isCanonical('::1')) => true
        object.one.lowerAscii() => no such overload: lowerAscii(int)
    "#,
    );
}

#[test]
fn refusals() {
    table(
        Flavor::Kubernetes,
        r#"
        [1, 'a'] => refused: expected type 'int' but found 'string'
        1 + 1.0 => refused: found no matching overload for '_+_' applied to '(int, double)'
        duration('1d') => refused: invalid duration argument
        timestamp('today') => refused: invalid timestamp argument
        int('x') => refused: type conversion error from 'string' to 'int'
        'a'.matches('(') => refused: invalid matches argument: error parsing regexp: missing closing ): `(`
        '%d'.format(['a']) => refused: error during formatting: decimal clause can only be used on integers, was given string
        '%s'.format([1, 2]) => refused: too many arguments supplied to string.format (expected 1, got 2)
        math.abs(1) => refused: undeclared reference to 'math' (in container '')
        sha256('a') => refused: undeclared reference to 'sha256' (in container '')
    "#,
    );
}

#[test]
fn a_refusal_points_at_the_place() {
    let environment = Environment {
        flavor: Flavor::Kubernetes,
        variables: Vec::new(),
        mutation: false,
        homogeneous: true,
    };
    assert_eq!(
        Program::compile("true &&\n'é' == nothing", &environment).err().unwrap().to_string(),
        "ERROR: <input>:2:8: undeclared reference to 'nothing' (in container '')\n | 'é' == nothing\n | .......^"
    );
}

#[test]
fn libraries() {
    table(
        Flavor::Kubernetes,
        r#"
        string(timestamp('2024-03-10T09:59:59.50Z') + duration('1s')) => "2024-03-10T10:00:00.5Z"
        timestamp('2024-03-10T10:00:00Z').getHours('America/Los_Angeles') => 3
        timestamp(0).getHours('Mars/Base') => unknown time zone Mars/Base
        timestamp(0).getHours('+01:60') => timezone offset minutes out of range [0, 59]: +01:60
        object.text.substring(1, 3) + object.text.charAt(4) => "élo"
        object.text.split('', 3) => ["h","é","llo"]
        [object.text.indexOf('l', 9), object.text.lastIndexOf('', 9)] => [-1,5]
        '%.1f %x %s'.format([1234.56, -255, {'a': [1.0]}]) => "1,234.6 -ff {\"a\":[1.000000]}"
        object.list.sort() + object.list.sortBy(x, -x) => [1,2,3,3,2,1]
        [[1], [2, 1]].flatten().distinct().reverse() => [2,1]
        object.list.slice(1, 4) => cannot slice(1, 4), list is length 3
        lists.range(-1) => lists.range: size must be non-negative, got -1
        [object.list.includes(2), object.list.includes(4), object.one.includes(1)] => [true,false,true]
        sets.equivalent(object.list, [1, 2, 3, 3]) => true
        'a1b22'.findAll('[0-9]+') => ["1","22"]
        url('https://u@[::1]:80/a b?x=1&x=2').getEscapedPath() => "/a%20b"
        quantity('1Gi').sub(quantity('1Mi')).asInteger() => 1072693248
        quantity('1e40').add(1) => the quantity is past the limit of 36 digits
        string(cidr('10.1.2.3/8').masked()) => "10.0.0.0/8"
        semver('v1.02', true).minor() => 2
        format.dns1123Label().validate('a.b').value() => ["must not contain dots"]
        format.qualifiedName().validate('/a').value() => ["prefix part must be non-empty"]
        jsonpatch.escapeKey('a/b~c') => "a~1b~0c"
    "#,
    );
}
